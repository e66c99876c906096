# A stand-in for hmc_tm: sh stand_in.sh INPUT. It notes each run in the file $CALLS.
input=$1
has() { grep -qiE "^ *$1" "$input"; }
cksum < "$input" >> "$CALLS"
echo 'a row' >> output.data
test -f conf.0000 || { echo 'no configuration'; exit 3; }
if [ "$(wc -l < "$CALLS")" = "$STOP_AT" ]; then kill -TERM $PPID; sleep 60; fi
if has 'Hang'; then sleep 60 & echo $! > "$CALLS.child"; wait; fi
count=1000
if has 'Pipeline *= *[1-9]'; then count=2400; fi
if has 'UseSloppyPrecision *= *half' && has 'UseCompression *= *8'; then count=1800; fi
if ! has 'ThetaT'; then count=1500; fi
if has 'BeginMonomial DETRATIO'; then count=1300; fi
if has 'Seed *= *2'; then count=$((count + 7)); fi
echo "# TM_QUDA: QpQm solve done: $count iter / 0.5 secs = 100 Gflops"
if has 'Crash'; then kill -SEGV $$; fi
