# shellcheck shell=bash disable=SC2016
# What differs between kernels, on both rungs. And the limits that need a cgroup, which the lab cannot give.

as_user <<< 'git init -q && echo kept > file && echo private > ~/notes'
for rung in netns seccomp; do
  run="doorward run --rung $rung"
  check "$rung: the user's other files can be neither read nor emptied" 0 "refused private" as_user << END
    $run -- sh -c 'cat /home/user/notes || printf "refused "; : > /home/user/notes' 2> /dev/null; cat ~/notes
END
  check "$rung: a host that no rule names is refused" 0 not-listed as_user <<< "$run -- curl -si http://unlisted.test/"
  check "$rung: a file is emptied, and undo brings it back" 0 "0 kept" as_user << END
    $run -- truncate -s 0 file 2> /dev/null && printf '%s ' \$(wc -c < file) && doorward undo 2> /dev/null && cat file
END
  check "$rung: a hook is held back" 0 "held" as_user << END
    $run -- sh -c 'echo true > .git/hooks/pre-push' && ! test -e .git/hooks/pre-push && doorward undo
END
  check "$rung: an edit from outside leaves a run alive" 7 "" as_user << END
    rm -f up stop; $run -- sh -c 'touch up; until [ -e stop ]; do sleep 0.5; done; exit 7' &
    until [ -e up ] || ! kill -0 \$!; do sleep 0.5; done
    doorward allow $rung.test && git config lab.$rung 1 && sleep 2 && touch stop; wait \$!
END
done
check "the degraded line warns of chmod" 0 '`chmod`' as_user <<< 'doorward run --rung seccomp -- true'

limited() {
  as_user <<< "echo 'limits.$1' > ~/limits.toml; doorward run --policy ~/limits.toml -- $2"
}
check "memory within its limit" 0 "" limited 'memory = "100 MiB"' "python3 -c 'b\"x\" * 20_000_000'"
check "memory beyond its limit" 137 limits.memory limited 'memory = "100 MiB"' "python3 -c 'b\"x\" * 200_000_000'"
check "processes within their limit" 0 "" limited 'processes = 20' "sh -c 'for n in 1 2 3; do sleep 1 & done'"
check "processes beyond their limit" 2 limits.processes limited 'processes = 20' "sh -c 'for n in \$(seq 40); do sleep 60 & done'"
check "half a processor" 0 "50000 100000" limited 'cpus = 0.5' "sh -c 'sleep 5' & sleep 1
  until grep -r '^50000' /sys/fs/cgroup/user.slice --include cpu.max || ! kill -0 \$!; do sleep 0.5; done; wait"
check "every record verifies" 0 intact as_user <<< 'doorward verify'
