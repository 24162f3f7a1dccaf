#!/bin/sh
# Make every shipped weight file. Run it in a checkout that is installed with `pip install -e .`,
# because the later commands compute their features with the ranges that the first one writes.
# Usage: weights.sh SPEECH HARPER_VALLEY WORK; acoustic_corpus.py describes the first two.
set -e
weights=speechseq/models/weights
speechseq train ranges "$1/train" --work "$3" -o $weights --overwrite
speechseq train search "$1/train" --foreign "$1/languages" --work "$3" -o $weights/search.safetensors --overwrite
speechseq train acoustic "$1/train" --model openai/whisper-small --work "$3" -o $weights/acoustic.safetensors --overwrite
python pipelines/recipes/acoustic_corpus.py "$1" "$2" "$3/corpus"
speechseq train acoustic "$3/corpus" --steps 700 --work "$3/fastconformer" -o $weights/fastconformer-acoustic.safetensors --overwrite
python pipelines/recipes/joint_pass.py "$1"
python pipelines/recipes/typed_search.py "$1" "$3/typed"
