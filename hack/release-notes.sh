#!/bin/sh
# Prints the section of CHANGELOG.md for the version in $1, and fails if there is none.
set -eu
awk -v version="$1" '
	/^## / { inside = $2 == version; found = found || inside; next }
	inside
	END { if (!found) { print "CHANGELOG.md has no section for " version > "/dev/stderr"; exit 1 } }
' "$(dirname "$0")/../CHANGELOG.md"
