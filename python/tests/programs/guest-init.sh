#!/bin/busybox sh
# The first process of a guest. A request is a size on one line and then a tar archive, which holds
# /job/command and the files that it needs. The reply has the same form. `guests.py` is the other end.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mkdir -p /dev /proc /sys /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mkdir /dev/shm
ip link set lo up
# Kernels differ in which of the first two modules needs the other.
for module in /modules/* /modules/*; do
  insmod "$module" 2>/dev/null
done
# If the port does not appear, this shell ends, and the guest with it.
timeout 20 sh -c 'until [ -e /dev/vport*p1 ]; do sleep 0.1; done'
exec 3<>"$(echo /dev/vport*p1)"
echo ready >&3

while read -r size <&3; do
  rm -rf /job
  head -c "$size" <&3 >/request
  /usr/bin/tar -x -f /request -C / --no-same-owner --touch || exit
  setsid /bin/sh /job/command </dev/null >/job/stdout 2>/job/stderr 3>&- &
  wait $!
  echo $? >/job/status
  kill -KILL -$! 2>/dev/null
  /usr/bin/tar -c -f /reply -C / --no-wildcards -X /job/known -T /job/wanted || exit
  stat -c %s /reply >&3
  cat /reply >&3
done
