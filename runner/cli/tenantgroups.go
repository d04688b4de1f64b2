package cli

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// minGroup is the fewest tenants that are shown as one entry.
const minGroup = 3

// tenantGroup is the pending items that have the same reason, in several tenants.
type tenantGroup struct {
	items   []apply.Item
	tenants []string
}

// particulars are the words in which the same reason differs between tenants: paths, objects, addresses and numbers.
var particulars = regexp.MustCompile(`\S*[/\d]\S*`)

// groupTenants takes out the items that many tenants have alike. The largest group comes first.
func groupTenants(items []apply.Item) (groups []tenantGroup, rest []apply.Item) {
	type likeness struct {
		code        runner.Code
		kind, words string
	}
	keys, alike := make([]likeness, len(items)), map[likeness]*tenantGroup{}
	for i, item := range items {
		if item.Cluster == "" {
			continue
		}
		keys[i] = likeness{item.Code, item.Kind, particulars.ReplaceAllString(item.Reason+"\n"+item.Remedy, "*")}
		if alike[keys[i]] == nil {
			alike[keys[i]] = &tenantGroup{}
		}
		group := alike[keys[i]]
		group.items, group.tenants = append(group.items, item), append(group.tenants, item.Cluster)
	}
	for key, group := range alike {
		slices.Sort(group.tenants)
		if group.tenants = slices.Compact(group.tenants); len(group.tenants) < minGroup {
			delete(alike, key)
		} else {
			groups = append(groups, *group)
		}
	}
	for i, item := range items {
		if item.Cluster == "" || alike[keys[i]] == nil {
			rest = append(rest, item)
		}
	}
	slices.SortFunc(groups, func(a, b tenantGroup) int {
		return cmp.Or(len(b.items)-len(a.items), strings.Compare(a.items[0].Problem(), b.items[0].Problem()))
	})
	return groups, rest
}

// tenantGroup shows a group by its first item.
func (s *screen) tenantGroup(group tenantGroup) {
	example, what := group.items[0], text.Count(len(group.tenants), "tenant")
	if example.Name != "" {
		what = text.Count(len(group.items), "object") + " in " + what
	}
	s.line(yellow, "  %s: %s", what, text.Some(group.tenants))
	s.line(plain, "    such as %s", example.Where())
	s.line(plain, "    why: %s", example.Reason)
	s.line(plain, "    fix: %s", example.Remedy)
}
