#!/usr/bin/env bash
# Train every size of SMFN at x2 and x4, and the paper's network. Rerun it to resume.
#
# Usage: scripts/train_models.sh FOOTAGE OUTPUT_DIRECTORY [gpu|cpu|rehearsal]
#
# gpu        All runs share one GPU of 80 GB and 16 cores, for about 20 minutes.
# cpu        One run at a time, for 12 hours, in order of importance.
# rehearsal  Two steps of each run on the CPU, to check the commands.
set -euo pipefail
footage=$1 output_directory=$2 plan=${3:-gpu}
mkdir -p "$output_directory/fidelity"

# run_training OUTPUT MINUTES OPTIONS...: train unless OUTPUT exists.
run_training() {
    local output=$1 budget=(--minutes "$2")
    shift 2
    [[ $plan != rehearsal ]] || budget=(--steps 2 --clips 1 --batch 2 --patch 16)
    [[ -f $output ]] || zoomsr train "$footage" -o "$output" --device "$device" "$@" "${budget[@]}"
}

# train_size SIZE SCALE FIDELITY_MINUTES PERCEPTUAL_MINUTES
train_size() {
    local name=$1-x$2.safetensors fidelity=() perceptual=()
    local -A rates=([fast]=0.004 [balanced]=0.002 [best]=0.001)
    if [[ $plan == gpu ]]; then
        fidelity=(--batch 48 --patch 96) perceptual=(--batch 24 --patch $((128 - 16 * $2)))
    fi
    run_training "$output_directory/fidelity/$name" "$3" --size "$1" -x "$2" \
        --learning-rate "${rates[$1]}" "${fidelity[@]}"
    run_training "$output_directory/$name" "$4" --from "$output_directory/fidelity/$name" \
        --detail 1 "${perceptual[@]}"
}

train_paper() {
    run_training "$output_directory/paper-x4.safetensors" "$1" --size paper --recipe paper-soap
}

case $plan in
gpu)
    device=cuda process_ids=()
    for scale in 2 4; do
        train_size best $scale 10 6 & process_ids+=($!)
        train_size balanced $scale 10 6 & process_ids+=($!)
        train_size fast $scale 5 4 & process_ids+=($!)
    done
    train_paper 12 & process_ids+=($!)
    for process_id in "${process_ids[@]}"; do wait "$process_id"; done
    ;;
cpu | rehearsal)
    device=cpu
    for scale in 2 4; do
        train_size balanced $scale 90 40
        train_size best $scale 120 40
    done
    for scale in 2 4; do train_size fast $scale 25 15; done
    train_paper 60
    ;;
*) echo "the plan is $plan, not gpu, cpu or rehearsal" >&2 && exit 2 ;;
esac
