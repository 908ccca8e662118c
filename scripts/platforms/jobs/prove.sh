# shellcheck shell=bash
# The whole manifest, as an ordinary user.

as_user <<< 'doorward prove' > /job/manifest 2>&1
check "prove" 0 "" test $? = 0
check "the trials ran" 0 "" grep -E "^([1-9][0-9]{2}) of \1 trials showed what was planned" /job/manifest
grep "of the trials cannot run" /job/manifest | grep -v "^1 of .* needs Landlock ABI 6" > /job/skipped
check "no other trial is left out" 0 "" test ! -s /job/skipped
tail -n 8 /job/manifest
