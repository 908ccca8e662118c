# shellcheck shell=bash
# The lab's tests of files, homes, changes and signals. Each tries the rungs that it is about.

chosen=$(< /job/chosen)
# The guest has no npm.
as_user <<< "LAB_SECONDS=1200 /job/lab --test-threads 1 --skip home::packages ${chosen:-files:: home:: changes:: processes:: outside_edits::}"
