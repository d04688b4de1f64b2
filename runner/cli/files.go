package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

// loadFolder reads the YAML migrations of --migrations, and sees that no number is missing beside them.
// The catalog has the sets and the scripts so far.
func (a *app) loadFolder(catalog engine.Catalog, chosen string) (yamlfile.Folder, error) {
	folder, err := yamlfile.Load(os.DirFS(a.sequence.folder), a.sequence.folder)
	if err != nil || len(folder) == 0 {
		return nil, err
	}
	first, last := folder[0].From, folder[len(folder)-1].From
	var others []int
	for _, script := range catalog.Scripts {
		if clash := folder.Clash(script.From, "the script "+filepath.Base(script.Path)); clash != nil {
			return nil, clash
		}
		others, first, last = append(others, script.From), min(first, script.From), max(last, script.From)
	}
	// If no set is named, the cluster may have chosen any that fits the folder. It can fill a gap, but not make one.
	for _, set := range catalog.Sets {
		clashes := func(m runner.Migration) bool { return folder.Clash(m.From, m.Name) != nil }
		if chosen == "" && slices.ContainsFunc(set.Migrations, clashes) {
			continue
		}
		for _, m := range set.Migrations {
			if m.From < last && (set.Name == chosen || chosen == "" && m.From > first) {
				others = append(others, m.From)
			}
		}
	}
	if gaps := folder.Gaps(others); len(gaps) > 0 {
		return nil, gaps
	}
	return folder, nil
}

// chosenFiles returns the YAML migrations that the flags choose. With a folder, a set counts only if named.
func (a *app) chosenFiles(catalog engine.Catalog, chosen string) (all yamlfile.Folder, err error) {
	if a.sequence.folder != "" {
		if all, err = a.loadFolder(catalog, chosen); err != nil {
			return nil, err
		}
	}
	if set := a.setInUse(chosen); set.Files != nil {
		embedded, err := yamlfile.Load(set.Files, "")
		if err != nil {
			return nil, err
		}
		all = append(all, embedded...)
	}
	slices.SortFunc(all, func(a, b *yamlfile.File) int { return cmp.Compare(a.From, b.From) })
	return all, nil
}

// setInUse is the set that a command with no cluster goes by. It is zero for none.
func (a *app) setInUse(chosen string) Set {
	for _, set := range a.Sets {
		if set.Name == chosen || chosen == "" && a.sequence.folder == "" {
			return set
		}
	}
	return Set{}
}
