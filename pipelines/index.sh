#!/bin/sh
# Make a directory searchable.  Usage: index.sh RECORDINGS INDEX
exec speechseq run scan "$1" segment embed store -i "$2"
