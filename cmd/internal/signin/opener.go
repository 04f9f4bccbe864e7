package signin

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Opener is the command that shows a page in the user's browser. It is nil where there is none.
type Opener []string

// FindOpener returns $BROWSER, or else the desktop's own way.
func FindOpener() Opener {
	// By convention it is a list of commands, in which %s may stand for the page.
	if browser := os.Getenv("BROWSER"); browser != "" {
		for _, command := range filepath.SplitList(browser) {
			if found := firstInstalled(Opener{command}, strings.Fields(command)); found != nil {
				return found
			}
		}
		return nil
	}
	switch {
	case os.Getenv("SSH_CONNECTION") != "" && os.Getenv("DISPLAY") == "":
		return nil
	case runtime.GOOS == "darwin":
		return firstInstalled(Opener{"open"})
	case runtime.GOOS == "windows":
		// Not start, to whose shell an ampersand is syntax.
		return firstInstalled(Opener{"rundll32", "url.dll,FileProtocolHandler"})
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		return firstInstalled(Opener{"xdg-open"}, Opener{"wslview"})
	}
	return firstInstalled(Opener{"wslview"})
}

func firstInstalled(candidates ...Opener) Opener {
	for _, o := range candidates {
		if len(o) == 0 {
			continue
		}
		if _, err := exec.LookPath(o[0]); err == nil {
			return o
		}
	}
	return nil
}

// Open does nothing without a browser.
func (o Opener) Open(page string) error {
	if o == nil {
		return nil
	}
	args := slices.Clone(o[1:])
	if at := slices.Index(args, "%s"); at >= 0 {
		args[at] = page
	} else {
		args = append(args, page)
	}
	browser := exec.Command(o[0], args...) //nolint:noctx // The browser outlives the login.
	if err := browser.Start(); err != nil {
		return err
	}
	return browser.Process.Release()
}
