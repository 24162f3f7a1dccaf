#!/bin/sh
# Index and transcribe, decoding each file once. A bad file stops neither.
# Usage: index-and-transcribe.sh RECORDINGS RESULTS
exec speechseq run scan "$1" segment embed store -i "$2/index" \
    recognize write -o "$2/transcripts" -f txt,json
