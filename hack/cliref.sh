#!/bin/sh
# Prints docs/cli-reference.md from the help of the program named in $1.
set -eu
unset NAMESPACE TARGET_VERSION # they would show up as defaults

printf '# Command reference\n\n`make generate` writes this page from `--help`. [Output](output.md) describes the results.\n'
printf '\n```text\n%s\n```\n' "$("$1" --help)"
for command in $("$1" __complete "" 2>/dev/null | cut -f1 | grep -v '^:\|^help$'); do
	printf '\n## %s\n\n```text\n%s\n```\n' "$command" "$("$1" "$command" --help | sed '/^Global Flags:/,$d')"
done
