# shellcheck shell=bash
# A checkout leaves its token in git's configuration, and its ssh key in a file that this names. Not every rung can hide
# a file in the project, so these are taken off the disk for the step, and kept in this shell's memory.

# For each file, the text to append to it afterwards.
declare -A withheld=() seen=()

quoted() {
  local text=${1//\\/\\\\}
  text=${text//\"/\\\"}
  printf '"%s"' "${text//$'\n'/\\n}"
}

withhold_from() {
  local file entry key value section headers=
  file=$(realpath -eq -- "$1") && [[ -f $file && -z ${seen[$file]-} ]] || return 0
  seen[$file]=1
  local -A keys=()
  while IFS= read -r -d '' entry; do
    key=${entry%%$'\n'*}
    value=${entry:${#key}+1}
    case $key in
      http.extraheader | http.*.extraheader)
        section=${key%.*}
        [[ $section == http ]] || section="http $(quoted "${section#http.}")"
        headers+="[$section]"$'\n\t'"extraheader = $(quoted "$value")"$'\n'
        keys[$key]=1
        ;;
      include.path | includeif.*.path)
        value=${value/#\~\//$HOME/}
        [[ $value == /* ]] || value=${file%/*}/$value
        withhold_from "$value"
        ;;
      core.sshcommand)
        [[ ! $value =~ -i\ \"\$RUNNER_TEMP/([^\"/]+)\" ]] || withhold_whole "$RUNNER_TEMP/${BASH_REMATCH[1]}"
        ;;
    esac
  done < <(git config --file "$file" --null --list 2> /dev/null)
  for key in "${!keys[@]}"; do
    git config --file "$file" --unset-all "$key" || refuse "Cannot take '$key' out of $file, so the step could read it."
    withheld[$file]=$headers
  done
}

withhold_whole() {
  local file
  file=$(realpath -eq -- "$1") && [[ -s $file ]] || return 0
  withheld[$file]=$(< "$file")$'\n'
  : > "$file" || refuse "Cannot take the key out of $file, so the step could read it."
}

withhold_credentials() {
  local file project
  project=$(git rev-parse --show-toplevel 2> /dev/null) || project=$PWD
  while IFS= read -r -d '' file; do
    command -v git > /dev/null || refuse "There is no git on PATH to take the checkout's token out of $file."
    withhold_from "$file"
  done < <(
    find -H "${GITHUB_WORKSPACE:-$project}" "$project" \( -path '*/.git/*config' -o -path '*/.git/*config.worktree' \) -print0
    find -H "$RUNNER_TEMP" -maxdepth 1 -name 'git-credentials-*.config' -print0
  )
}

restore_credentials() {
  local file
  for file in "${!withheld[@]}"; do
    # A link that the step left must not lead the token elsewhere.
    if [[ -f $file && $(realpath -- "$file") == "$file" ]]; then
      [[ -z $(tail -c 1 -- "$file") ]] || echo >> "$file"
      printf '%s' "${withheld[$file]}" >> "$file"
    else
      echo "::warning::The step removed or replaced $file, so the checkout's credential is not put back there."
    fi
  done
}
