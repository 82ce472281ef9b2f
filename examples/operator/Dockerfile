# docker build --build-arg VERSION=v2 --tag widget-operator:v2 examples/operator
ARG BUILD_IMAGE=golang:1.26
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY *.go ./
ARG VERSION=v1
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /widget-operator .

FROM ${RUNTIME_IMAGE}
COPY --from=build /widget-operator /widget-operator
USER 65532:65532
ENTRYPOINT ["/widget-operator"]
