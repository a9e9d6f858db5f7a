# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# Completion for the three programs. The words come from their own tables.

_ndpipe() {
	local current=${COMP_WORDS[COMP_CWORD]} words
	words=$("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null)
	# Offer options only once a dash is typed, so that file names complete as usual.
	[[ $words == --* && $current != -* ]] && words=
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current" | sort -u)
}

complete -o default -F _ndpipe ndpipe ndpiped ndpctl
