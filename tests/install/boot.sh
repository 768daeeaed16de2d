# Starts a real systemd as PID 1 of private namespaces, on a read-only view of this machine.
# The installer's writes go to tmpfs. Only verify_unit.py runs this, through unshare.
[ $$ = 1 ] || exit 1
shared_directory=$1
python=$2

mount -t tmpfs tmpfs /run
mkdir /run/new /run/etc /run/etc-work
mount -t tmpfs -o mode=755 tmpfs /run/new
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /run/new
mount --move /run/new /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
ln -s pts/ptmx /dev/ptmx
mount -t sysfs -o ro sysfs /run/new
mount --move /run/new /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /sys/firmware # the recorder id derives from the board's serial number
mkdir -p /sys/firmware/devicetree/base
echo 10000000c0ffee >/sys/firmware/devicetree/base/serial-number
mount --bind -o ro /proc/sys /proc/sys

mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
mount --bind -o ro /var/lib/dpkg /run/new
mount --bind "$shared_directory" /srv
mkdir /srv/python
mount --bind -o ro "$python" /srv/python
for directory in /etc/systemd/system /opt /usr/local/bin /var/lib /var/log /var/tmp /tmp; do
    mount -t tmpfs -o mode=755 tmpfs $directory
done
mkdir -p /etc/systemd/journald.conf.d # with the default of Raspberry Pi OS 13
printf '[Journal]\nStorage=volatile\n' >/etc/systemd/journald.conf.d/40-rpi-volatile-storage.conf
chmod 1777 /tmp /var/tmp
ln -s /srv/python/bin/python3.* /usr/local/bin
mkdir /var/lib/dpkg
mount --bind /run/new /var/lib/dpkg
mount -o remount,bind,ro /
mount --make-rshared / # as on a booted machine; credentials reach a unit through it

exec env -i container=test SYSTEMD_UNIT_PATH=/srv/units:/etc/systemd/system SYSTEMD_GENERATOR_PATH=/srv/none \
    setpriv --bounding-set -sys_time,-sys_module,-sys_boot /lib/systemd/systemd --unit=multi-user.target
