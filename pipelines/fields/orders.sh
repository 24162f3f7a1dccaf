#!/bin/sh
# Spoken coffee orders as a spreadsheet. It trains MODEL from orders.txt, unless that exists.
# Usage: orders.sh RECORDINGS MODEL [--values menu.json] > orders.csv
recordings=$1 model=$2
shift 2
[ -e "$model" ] || speechseq train tagger "$(dirname "$0")/orders.txt" -o "$model" "$@" || exit
exec speechseq run scan "$recordings" segment recognize tag --model "$model" write -f csv
