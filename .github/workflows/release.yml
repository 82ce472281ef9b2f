# Pushing the tag vX.Y.Z publishes the image, the chart and the binaries of that version.
#
# They go to this repository's releases, and to the registry that the variable REGISTRY names.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      matrix:
        arch: [amd64, arm64]
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the tag is the workspace's version
        run: |
          version=$(cargo metadata --no-deps --format-version=1 | jq -r '.packages[0].version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::Cargo.toml says $version, but the tag is $GITHUB_REF_NAME"
            exit 1
          fi
      - name: Build the image, pack its binaries and run them
        run: cargo xtask package --arch "$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            target/dist/*.tar.gz
            target/images/*.tar
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_PATH: ${{ vars.REGISTRY_PATH || github.repository_owner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: target
          merge-multiple: true
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "PREFIX=${REGISTRY:?set the repository variable REGISTRY}/${REGISTRY_PATH,,}" >>"$GITHUB_ENV"
      - name: Pack the chart
        run: |
          yq --inplace '.image.repository = strenv(PREFIX) + "/ctrlmesh"' deploy/helm/ctrlmesh/values.yaml
          helm lint --strict deploy/helm/ctrlmesh
          helm package deploy/helm/ctrlmesh --version "$VERSION" --app-version "$VERSION" --destination target/dist
      - name: Log in to the registry
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          # GitHub's own token goes to no other registry.
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || (!vars.REGISTRY_USER && github.token) || '' }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
      - name: Push the image and the chart
        run: |
          image=$PREFIX/ctrlmesh:$VERSION
          for arch in amd64 arm64; do
            docker load --input "target/images/ctrlmesh-release-$arch.tar"
            docker tag ctrlmesh:release "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm push "target/dist/ctrlmesh-$VERSION.tgz" "oci://$PREFIX/charts"
      - name: Create the release
        working-directory: target/dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum ctrlmesh-* >SHA256SUMS
          flags=(--verify-tag --generate-notes)
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ctrlmesh-* SHA256SUMS
