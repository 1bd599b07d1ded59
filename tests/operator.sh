#!/bin/sh
# What an operator does, in the guest with systemd: installs the package, and asks what a service did.
set -eu
trap '[ $? = 0 ] || journalctl --no-pager -n 40' EXIT

eventually() {
    echo "Waiting for: $*"
    for _ in $(seq 120); do
        eval "$@" >/dev/null 2>&1 && return
        sleep 1
    done
    return 1
}
logged() { eventually "journalctl -u v8tap | grep '$1'"; }
main_pid() { systemctl show --property MainPID --value v8tap; }
snapshot_has() {
    rm -f /var/lib/v8tap/snapshots/*
    systemctl kill -s USR1 v8tap
    eventually 'ls /var/lib/v8tap/snapshots/*.v8tap' &&
        v8tap export /var/lib/v8tap/snapshots/*.v8tap --format jsonl | grep "$1" | grep -q "$2"
}

# The guest's packages are unpacked, and not in dpkg's list.
dpkg --install --force-depends /v8tap.deb 2>/dev/null
ls /usr/share/man/man1/v8tap-daemon.1.gz /usr/share/bash-completion/completions/v8tap
systemctl enable --now v8tap
printf '[Service]\nUser=app\nPrivateTmp=yes\nExecStart=/opt/runtime /opt/service.cjs\n' >/etc/systemd/system/shop.service
systemctl daemon-reload
systemctl start shop
logged 'Sampling [0-9]* (shop, node 24'
eventually "snapshot_has '\"unit\":\"shop.service\"' '\"name\":\"divide\"'"
eventually "snapshot_has '\"service\":\"shop\"' '\"name\":\"el0[a-z_0-9]*\",\"kind\":\"kernel\"'"

echo 'frequency = "high"' >/etc/v8tap/v8tap.toml
systemctl reload v8tap
logged 'The old config stays: /etc/v8tap/v8tap.toml, line 1'
printf '[[target]]\nunit = "shop"\nuser = "app"\nservice = "checkout"\n' >/etc/v8tap/v8tap.toml
systemctl reload v8tap
eventually 'v8tap report /var/lib/v8tap --service checkout | grep divide'

# The clock jumps ahead, and then back past where it was. Samples have the time that it showed.
date -s "@$(($(date +%s) + 7200))"
eventually 'v8tap report /var/lib/v8tap --since 10m | grep divide'
v8tap report /var/lib/v8tap --until 1h | grep divide
date -s "@$(($(date +%s) - 14400))"
eventually "v8tap report /var/lib/v8tap --until $(date -u -d "@$(($(date +%s) + 3600))" +%FT%TZ) | grep divide"

killed=$(main_pid)
systemctl kill -s KILL v8tap
eventually 'systemctl is-active v8tap && [ "$(main_pid)" != "$killed" ]'
systemctl restart shop v8tap
logged "Sampling $(systemctl show --property MainPID --value shop) (checkout"
systemctl stop v8tap
[ "$(systemctl show --property Result --value v8tap)" = success ]
[ "$(v8tap report /var/lib/v8tap --since 10m | grep -cE '%  (shop|checkout)$')" = 2 ]
[ "$(journalctl -u v8tap | grep ' Sampling ' | grep -cv 'node 24')" = 0 ]

systemd-analyze security --no-pager v8tap | tail -n 1
dpkg --remove v8tap
[ ! -e /usr/bin/v8tap ] && ls /var/lib/v8tap/history-* >/dev/null
