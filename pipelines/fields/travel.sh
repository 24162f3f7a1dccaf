#!/bin/sh
# Calls about trips as a spreadsheet. It trains MODEL from travel.txt, unless that exists.
# Usage: travel.sh RECORDINGS MODEL [--values cities.json] > travel.csv
recordings=$1 model=$2
shift 2
[ -e "$model" ] || speechseq train tagger "$(dirname "$0")/travel.txt" -o "$model" "$@" || exit
exec speechseq run scan "$recordings" segment recognize tag --model "$model" write -f csv
