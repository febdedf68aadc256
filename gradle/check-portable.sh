#!/usr/bin/env bash
# Fails unless the library $1 is built for the architecture $2, and needs nothing but libgcc and glibc $3.
set -euo pipefail
library=$1 arch=$2 limit=$3
# shellcheck source=gradle/tools.sh
source "$(dirname "$(readlink -f "$0")")/tools.sh"

info=$(LC_ALL=C readelf --wide --file-header --dynamic --version-info "$library")

grep -qi "Machine:.*${arch/_/-}" <<<"$info" || die "$library is not built for $arch"

while read -r needed; do
  case $needed in
    libc.so.6 | libm.so.6 | libdl.so.2 | librt.so.1 | libpthread.so.0 | libutil.so.1 | libgcc_s.so.1 | ld-linux-*) ;;
    *) die "$library needs $needed, which a user's machine may lack" ;;
  esac
done < <(sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$info")

# A version with no number, such as GLIBC_ABI_DT_RELR, sorts last and so fails.
newest=$(sed -n 's/.*Name: GLIBC_\([^ ]*\).*/\1/p' <<<"$info" | sort -V | tail -n 1)
[ -n "$newest" ] || die "$library names no glibc version"
at_least "$limit" "$newest" || die "$library needs glibc $newest, and the limit is $limit"
say "$(basename "$library") needs glibc $newest"
