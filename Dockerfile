# `make image` builds this with the checkout's version.

# Any image with Go as in go.mod, a shell, and CA roots in /etc/ssl/certs/ca-certificates.crt.
ARG BUILDER_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM $BUILDER_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
ARG COMMIT
# The flags are those of deploy/internal/dist, so the image and the archive hold the same binary.
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
      -ldflags "-s -w -X main.version=$VERSION -X main.commit=$COMMIT" -o /out/usr/local/bin/gatehouse ./cmd/gatehouse
RUN mkdir -p /out/etc/ssl/certs /out/usr/share/doc/gatehouse /out/tmp /private/data && \
    cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ && \
    cp LICENSE /out/usr/share/doc/gatehouse/ && \
    CGO_ENABLED=0 go run -trimpath ./deploy/internal/dist -licenses /out/usr/share/doc/gatehouse/THIRD_PARTY_LICENSES $TARGETARCH && \
    echo 'gatehouse:x:65532:65532::/tmp:/sbin/nologin' > /out/etc/passwd && \
    echo 'gatehouse:x:65532:' > /out/etc/group && \
    chmod -R u=rwX,go=rX /out && chmod 1777 /out/tmp && chmod 700 /private/data

FROM scratch
ARG VERSION
ARG COMMIT
LABEL org.opencontainers.image.title=Gatehouse \
      org.opencontainers.image.source=https://github.com/gatehouse/gatehouse \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.revision=$COMMIT
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /private/ /
ENV PATH=/usr/local/bin
# By number, so that a kubelet can tell that it is not root.
USER 65532:65532
# The default data folder is then /data, for `serve` and `admin kubeconfig` alike.
WORKDIR /
EXPOSE 8443
ENTRYPOINT ["gatehouse"]
CMD ["serve", "--listen", ":8443"]
