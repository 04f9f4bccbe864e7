// Package diskspace tells how much room a disk has left. It trusts the file system's report.
package diskspace

import "math"

// unknown stands for a disk that cannot be asked, which must not stop every write.
const unknown = math.MaxInt64
