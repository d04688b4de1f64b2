package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/fleet"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

func (a *app) rbacCommand() *cobra.Command {
	source := fleet.Cozystack
	cmd := &cobra.Command{
		Use: "rbac", Short: "Print the RBAC rules that YAML migrations need, with no cluster", Args: cobra.NoArgs,
		Long: `Print the RBAC rules that YAML migrations need, with no cluster.

The chart takes the output under its value rbac. extraRules are cluster-wide, and namespaceRules are for the counter's
namespace. The chart itself grants what every run needs: the counter, its lock, the history and Events.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.start(cmd); err != nil {
				return err
			}
			rules, err := a.rules(source)
			if err != nil {
				return err
			}
			return show(a, rules, func(s *screen, rules yamlfile.Rules) {
				s.rules("extraRules", rules.Cluster)
				s.rules("namespaceRules", rules.Namespace)
			})
		},
	}
	a.catalogFlags(cmd)
	cmd.Flags().Var(&source, "tenant-source", "where migrations that run in tenants find them")
	return cmd
}

func (a *app) rules(source fleet.Source) (yamlfile.Rules, error) {
	catalog, chosen, err := a.catalog()
	if err != nil {
		return yamlfile.Rules{}, err
	}
	files, err := a.chosenFiles(catalog, chosen)
	if err != nil {
		return yamlfile.Rules{}, err
	}
	if len(files) == 0 {
		return yamlfile.Rules{}, usagef("there is no YAML migration to read; name a folder of them with --migrations")
	}
	rules, err := files.Rules(schema.ParseGroupResource(source.Resource()))
	if err != nil {
		return rules, engine.UsageError{Err: err}
	}
	for _, doubt := range rules.Doubts {
		a.log.Warn("the rules may fall short", "at", doubt.Position.String(), "cause", doubt.Cause, "remedy",
			doubt.Remedy)
	}
	if scripts, code := len(catalog.Scripts), len(a.setInUse(chosen).Migrations); scripts+code > 0 {
		a.log.Warn("the rules cover only the migrations in YAML", "scripts", scripts, "inGo", code)
	}
	return rules, nil
}

// rules writes YAML with one rule on each line.
func (s *screen) rules(key string, rules []rbacv1.PolicyRule) {
	if len(rules) == 0 {
		s.put(key + ": []")
		return
	}
	list := func(words []string) []byte {
		data, _ := json.Marshal(words) // Strings always encode.
		return data
	}
	s.put(key + ":")
	for _, rule := range rules {
		names := ""
		if rule.ResourceNames != nil {
			names = fmt.Sprintf(" resourceNames: %s,", list(rule.ResourceNames))
		}
		s.put(fmt.Sprintf("  - {apiGroups: %s, resources: %s,%s verbs: %s}",
			list(rule.APIGroups), list(rule.Resources), names, list(rule.Verbs)))
	}
}
