# Completion for bash, and for zsh after `bashcompinit`. It reads the program's own help, so it
# cannot fall behind.
_sluice() {
  local program=$1 word=$2 previous=$3 command=${COMP_WORDS[1]} choices help
  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$program" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')"
  else
    help=$("$program" "$command" --help 2>/dev/null)
    if [[ $previous == --* ]] && grep -qE -- "^  $previous [A-Z]" <<<"$help"; then
      return # a value, for which the shell offers files
    elif [[ $word == -* ]]; then
      choices=$(sed -n 's/^  \(-h,\)\?\(--[a-z-]\+\).*/\2/p' <<<"$help")
    fi
  fi
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _sluice sluice
