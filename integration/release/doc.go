// Package release holds the tests of what is shipped: the archives, the image, the systemd unit and the demo.
//
// They have the build tag release, and work on fresh clones of what is committed. They need Linux, root, git, make, buildah,
// systemd-analyze and a control plane.
package release
