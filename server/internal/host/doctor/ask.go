package doctor

import (
	"context"
	"encoding/json"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
)

// Ask returns the findings of the gateway that runs on a data folder.
func Ask(ctx context.Context, dir datadir.Dir) (findings []finding.Finding, err error) {
	const limit = time.Minute
	client, err := dir.Client(limit)
	if err != nil {
		return nil, err
	}
	text, err := client.Get().AbsPath(routes.Doctor).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &findings)
	}
	return findings, err
}
