#!/bin/sh
# Transcribe each side of every call, into one JSON Lines file.  Usage: calls.sh CALLS FILE
exec speechseq run scan "$1" segment recognize save "$2"
