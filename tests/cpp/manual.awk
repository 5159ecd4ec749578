# Joins the C++ blocks of a page. The first is a program, and the others go on where its main ends.
/^```cpp$/ { blocks++; inside = 1; next }
/^```$/ { inside = 0 }
inside && !(blocks == 1 && /^}$/) { print >output }
END { print "}" >output }
