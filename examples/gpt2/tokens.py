"""Makes a token file for gpt2 --model: python tokens.py MODEL_DIR TEXT_FILE TOKEN_FILE

Needs `pip install tokenizers`. A token is two bytes, the low one first.
"""

import struct
import sys
from pathlib import Path

from tokenizers import Tokenizer

if len(sys.argv) != 4:
    sys.exit(__doc__)
model, text, out = map(Path, sys.argv[1:])
tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
tokens: list[int] = tokenizer.encode(text.read_text(encoding="utf-8")).ids
out.write_bytes(struct.pack(f"<{len(tokens)}H", *tokens))
print(f"Wrote {len(tokens)} tokens to {out}")
