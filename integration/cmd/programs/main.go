// Programs prints the paths of the named lab programs, or of all that the tests run,
// and installs those that are missing. It trusts what package programs does.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "programs:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, names []string) error {
	finder, err := programs.NewFinder(ctx)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		names = programs.ForTests()
	}
	for _, name := range names {
		path, err := finder.Find(ctx, name)
		if err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}
