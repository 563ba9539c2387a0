#!/bin/sh
# Turns the output of `git describe`, and the number of commits, into a version that dpkg and rpm
# sort in the order of history. It begins with a digit and has no dash.
echo "$1" | sed -E "s/^v([0-9])/\1/; /^[0-9]+\./!s/^/0.0.0+$2./; s/-(alpha|beta|rc)/~\1/; s/-/./g"
