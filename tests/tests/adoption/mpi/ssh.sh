#!/bin/sh
# In the place of ssh, so that a launcher takes this machine for several hosts.
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec sh -c "$*"
