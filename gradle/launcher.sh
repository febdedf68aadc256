#!/bin/sh
# Runs on $JAVA_HOME's Java if that is set, with any options in $JAVA_OPTS.
lib=$(dirname "$(readlink -f "$0")")/../lib
# shellcheck disable=SC2086 # JAVA_OPTS holds several words.
exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" --enable-native-access=ALL-UNNAMED ${JAVA_OPTS:-} \
  -cp "$lib/*" @MAIN_CLASS@ "$@"
