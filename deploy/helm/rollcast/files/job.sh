#!/bin/sh
# Runs a command, and exits 143 if SIGTERM stopped it.
#
# An actor that is told to stop does so cleanly, and exits 0. A Job would take that for the end of
# the run, and never replace an evicted pod.
stopped=
trap 'stopped=1' TERM
"$@" &
child=$!
# A signal ends this wait early.
[ "$stopped" ] || wait "$child"
status=$?
[ "$stopped" ] || exit "$status"

trap '' TERM
kill -TERM "$child"
wait "$child"
exit 143
