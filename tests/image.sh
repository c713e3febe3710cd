#!/usr/bin/env bash
# Builds the Dockerfile and starts the image, with and without TLS. It needs no container engine or image registry.
# Run it as root, with Debian's buildah and debootstrap installed:  tests/image.sh [BASE_FOLDER]
# The base is a minimal Debian with Python, in place of python:3.11-slim. It is kept in BASE_FOLDER, if that is given.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
base=${1:-$work/base}
server=
trap '[[ -z $server ]] || { kill "$server"; wait "$server"; } || true; rm -rf --one-file-system "$work"' EXIT
# These two settings let it run inside another container. The image shares this machine's network.
export BUILDAH_ISOLATION=chroot
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)

make_base() {
    [[ -e $base/usr/bin/python ]] ||
        debootstrap --variant=minbase --include=python3,python3-venv,python-is-python3,ca-certificates bookworm "$base"
    local container
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$container" "$base" /
    # So that pip trusts what this machine trusts, as behind a company's proxy.
    "${buildah[@]}" copy --quiet "$container" /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
    "${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$container"
    "${buildah[@]}" commit --quiet --rm "$container" factbus-base
}

# Prints the words of one of the image's commands, one a line.
command_of() {
    "${buildah[@]}" inspect --type image --format "{{range .Docker.Config.$1}}{{println .}}{{end}}" factbus | grep .
}

# Starts the image with these further options of `buildah run`, and checks its life from start to SIGTERM.
check() {
    local container port serve health
    container=$("${buildah[@]}" from --pull=false factbus)
    port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    mapfile -t serve < <(command_of Entrypoint && command_of Cmd)
    mapfile -t health < <(command_of Healthcheck.Test | tail -n +2)
    local run=("${buildah[@]}" run --env "FACTBUS_LISTEN=127.0.0.1:$port" --env FACTBUS_GRPC_LISTEN=127.0.0.1:0)
    run+=("$@" "$container" --)

    [[ $("${run[@]}" id -u) == 10001 ]]
    # buildah turns a SIGTERM into a SIGKILL, so the signal goes to the server's own process.
    "${run[@]}" sh -c 'echo $$ >/data/pid && exec "$@"' sh "${serve[@]}" &
    server=$!
    for _ in {1..60}; do
        "${run[@]}" "${health[@]}" 2>/dev/null && break
        kill -0 "$server"
        sleep 1
    done
    "${run[@]}" "${health[@]}"
    "${run[@]}" factbus ledger check
    "${run[@]}" sh -c 'kill "$(cat /data/pid)"'
    wait "$server"
    server=
    if "${run[@]}" "${health[@]}"; then
        echo "The health check passed with no server." >&2
        exit 1
    fi
    "${buildah[@]}" rm "$container" >/dev/null
}

make_base
"${buildah[@]}" build --format docker --pull=false --build-arg BASE=localhost/factbus-base --tag factbus .
check

install --directory --mode 755 "$work/tls"
openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=factbus -addext subjectAltName=IP:127.0.0.1 \
    -keyout "$work/tls/key.pem" -out "$work/tls/chain.pem" 2>/dev/null
chown 10001 "$work/tls/key.pem"
check --volume "$work/tls:/tls:ro" --env FACTBUS_TLS_CERT=/tls/chain.pem --env FACTBUS_TLS_KEY=/tls/key.pem \
    --env SSL_CERT_FILE=/tls/chain.pem
echo "The image builds, serves as its own user, passes its health check and stops cleanly, with and without TLS."
