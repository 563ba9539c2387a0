#!/bin/bash
# Builds one architecture's archive and packages into DIST. Run it through `make package`.
set -euo pipefail
umask 022
export ARCH=$1 STAGE PACKAGE_VERSION
PACKAGE_VERSION=$(deploy/package/version.sh "$VERSION" "$(git rev-list --count HEAD 2>/dev/null || echo 0)")
name=panacea-$PACKAGE_VERSION-linux-$ARCH
STAGE=$(mktemp -d)
trap 'rm -r "$STAGE"' EXIT
mkdir -p "$DIST" "$STAGE"/{bin,doc,completion}

export CGO_ENABLED=0
GOOS=linux GOARCH=$ARCH go build -trimpath -ldflags "$LDFLAGS" -o "$STAGE/bin/" ./cmd/...
[ -n "${WITHOUT_EC2:-}" ] || GOOS=linux GOARCH=$ARCH make ec2 EC2_DIR="$STAGE/bin"
go run -trimpath ./cmd/panaceactl completion bash >"$STAGE/completion/bash"
cp -r --no-preserve=mode README.md CHANGELOG.md LICENSE docs "$STAGE/doc/"
for packager in deb rpm; do
	go run -trimpath github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1 package --config deploy/package/nfpm.yaml --packager $packager --target "$DIST/"
done
cp -r deploy "$STAGE/"
chmod 755 "$STAGE"
tar -czf "$DIST/$name.tar.gz" --owner 0 --group 0 --transform "s,^\.,$name," -C "$STAGE" .
