#!/usr/bin/env bash
# Builds the native library for each platform of a release, against an old glibc, into the folder $1.
set -euo pipefail
mkdir -p "$1"
out=$(readlink -f "$1")
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=gradle/tools.sh
source gradle/tools.sh

readonly RUST=1.94.0 GLIBC=2.28 KERNEL=4.18 ARCHITECTURES=(x86_64 aarch64)
readonly KIT=portable-$RUST-$GLIBC
target=$(readlink -m "${CARGO_TARGET_DIR:-target}/portable")

need_cross_tools() {
  local arch packages=("rust=$RUST")
  for arch in "${ARCHITECTURES[@]}"; do
    want "gcc-${arch/_/-}-linux-gnu" has "$arch-linux-gnu-gcc"
    packages+=("rust-std-$arch-unknown-linux-gnu=$RUST" "sysroot_linux-${arch#x86_}=$GLIBC" "kernel-headers_linux-${arch#x86_}=$KERNEL")
  done
  install_missing
  [ -x "$TOOLS/$KIT/bin/cargo" ] || from_conda_forge "$KIT" --no-deps "${packages[@]}" ||
    die "a release takes Rust and glibc $GLIBC from conda-forge. Put micromamba on PATH."
}

# rdma-sys asks pkg-config for rdma-core. We load that at run time, so the answer is headers and no libraries.
describe_rdma_core() {
  local folder=$1 sysroot=$2 library
  mkdir -p "$folder"
  for library in libibverbs librdmacm; do
    printf 'Name: %s\nDescription: headers only\nVersion: %s\nCflags: -I%s\n' \
      $library "$(pkg-config --modversion $library)" "$sysroot/usr/include" >"$folder/$library.pc"
  done
}

build() {
  local arch=$1 triple=$1-unknown-linux-gnu sysroot=$TOOLS/$KIT/$1-conda-linux-gnu/sysroot
  # The compiler looks in its own, newer glibc before the sysroot unless told otherwise.
  local flags=("-Clinker=$arch-linux-gnu-gcc" "-Clink-arg=--sysroot=$sysroot" "-Clink-arg=-B$sysroot/usr/lib64"
    "-Clink-arg=-L$sysroot/usr/lib64" "-Clink-arg=-Wl,-z,defs"
    "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}/registry/src=crates" "--remap-path-prefix=$target=target")
  describe_rdma_core "$target/pkgconfig-$arch" "$sysroot"
  say "building for linux-$arch"
  PATH=$TOOLS/$KIT/bin:$PATH PKG_CONFIG_LIBDIR=$target/pkgconfig-$arch PKG_CONFIG_PATH='' PKG_CONFIG_ALLOW_CROSS=1 \
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    cargo build --quiet --release --locked --package verbena --target "$triple" --target-dir "$target"
  cp "$target/$triple/release/libverbena.so" "$out/libverbena-linux-$arch.so"
  gradle/check-portable.sh "$out/libverbena-linux-$arch.so" "$arch" $GLIBC
}

need_cross_tools
for arch in "${ARCHITECTURES[@]}"; do
  build "$arch"
done
