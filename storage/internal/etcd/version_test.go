package etcd

import "testing"

func TestVersionsWithFaultyProgressNoticesAreKnown(t *testing.T) {
	for release, faulty := range map[string]bool{
		"3.3.27": true, "3.4.30": true, "3.4.31": false, "3.5.0-rc.1": true, "3.5.12": true, "3.5.13": false, "3.6.0": false, "": false,
	} {
		if hasFaultyProgress(release) != faulty {
			t.Errorf("%q is taken for faulty: %t", release, !faulty)
		}
	}
}
