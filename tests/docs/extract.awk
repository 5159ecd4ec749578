# Usage: awk -v out=PREFIX -f extract.awk PAGE
# Writes the C, C++ and CUDA blocks of a Markdown page to PREFIX-LINE.c, .cpp and .cu, with the page's line numbers.
#
# - A block that defines main is a whole program. Later blocks of its language go on at the end of that main.
# - Any other block is the body of a function, behind prelude.h. Its includes and what is static go before that.
# - A line `<!-- given: CODE -->` before a block declares what else the block takes for granted.
#
# A block is never passed over: its language must be known, and one with none must not look like C.
BEGIN {
    suffix["c"] = "c"; suffix["cpp"] = "cpp"; suffix["cuda"] = "cu"
    split("cmake console json python sh text", names, " ")
    for (i in names) other[names[i]] = 1
}

function refuse(line, why) {
    printf "%s:%d: %s\n", FILENAME, line, why >"/dev/stderr"
    failed = 1
}

function numbered(text) {
    return "#line " FNR " \"" FILENAME "\"\n" text "\n"
}

function add_line(text) {
    whole = whole numbered(text)
    if (text ~ /^int main\(/) has_main = 1
    if (text ~ /^static .*[{,]$/) in_function = 1
    if (in_function || text ~ /^(#include|static )/) top = top numbered(text)
    else body = body numbered(text)
    if (text == "}") in_function = 0
}

function end_block(    file) {
    file = out "-" opened "." suffix[language]
    if (has_main) {
        if (!sub(/}\n$/, "", whole)) refuse(opened, "a program must end with its main")
        program[language] = file
        head[file] = given
        tail[file] = whole
    } else if (language in program) {
        file = program[language]
        head[file] = head[file] given
        if (top != "") refuse(opened, "a block that goes on inside main can have no include and nothing static")
        tail[file] = tail[file] body
    } else {
        head[file] = "#include \"prelude.h\"\n" given top
        tail[file] = (language == "cuda" ? "int" : "void") " fragment(void) {\n" body
    }
}

!opened && /^<!-- given: .* -->$/ {
    given = given numbered(substr($0, 13, length($0) - 16))
    next
}

/^[ >]*(```|~~~)/ {
    if (opened) {
        if (language in suffix) end_block()
        opened = has_main = in_function = 0
        given = whole = top = body = ""
        next
    }
    opened = FNR
    language = $0
    sub(/^[ >]*[`~]* */, "", language)
    if (language != "" && !(language in suffix) && !(language in other)) refuse(FNR, "unknown language " language)
    next
}

opened && language in suffix { add_line($0) }
opened && language == "" && /^#include|\);( *\/[*\/].*)?$/ { refuse(FNR, "this looks like code, so name its language") }

END {
    if (opened) refuse(opened, "the block is not closed")
    for (file in head) print head[file] tail[file] "}" >file
    exit failed
}
