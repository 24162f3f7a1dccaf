#!/bin/sh
# Transcribe a directory as text and JSON.  Usage: transcribe.sh RECORDINGS TRANSCRIPTS
exec speechseq run scan "$1" segment recognize write -o "$2" -f txt,json
