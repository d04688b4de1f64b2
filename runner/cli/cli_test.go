package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/storage"
)

func withFlags(from int, name string, flags func(*pflag.FlagSet)) runner.Migration {
	plan := func(context.Context, *runner.Env) ([]runner.Change, error) { return nil, nil }
	return runner.Migration{From: from, Name: name, Plan: plan, Flags: flags}
}

func TestMigrationsShareFlags(t *testing.T) {
	var class, mode [2]string
	var timeout time.Duration
	var strict, note bool
	var declared [2]*pflag.FlagSet
	declare := func(i int) func(*pflag.FlagSet) {
		return func(flags *pflag.FlagSet) {
			declared[i] = flags
			flags.StringVarP(&class[i], "class", "c", "", "")
			flags.StringVar(&mode[i], "mode", fmt.Sprint("default-", i), "")
		}
	}
	a := newApp(Program{Migrations: []runner.Migration{
		withFlags(1, "a", declare(0)), withFlags(2, "b", declare(1)),
		withFlags(3, "c", func(flags *pflag.FlagSet) {
			flags.DurationVar(&timeout, "timeout", 0, "")
			flags.BoolVar(&strict, "strict", false, "")
			flags.BoolVarP(&note, "note", "n", false, "")
		}),
	}})
	root := &cobra.Command{}
	a.globalFlags = root.PersistentFlags()
	a.globalFlags.DurationVar(&a.timeout, "timeout", 0, "")
	a.globalFlags.StringVarP(&a.Namespace, "namespace", "n", "", "")
	up := a.upCommand()
	root.AddCommand(up)

	require.NoError(t, up.ParseFlags([]string{"-c", "fast", "--timeout=1m", "--strict", "--note", "-n", "acme"}))
	assert.Equal(t, [2]string{"fast", "fast"}, class)
	assert.Equal(t, [2]string{"default-0", "default-1"}, mode)
	assert.True(t, declared[0].Changed("class") && declared[1].Changed("class"))
	assert.Equal(t, []any{time.Minute, time.Minute, true, true, true, "acme"},
		[]any{timeout, a.timeout, strict, a.strict, note, a.Namespace})
}

func TestOnlyAStorageMigrationIsTheChecksTwin(t *testing.T) {
	for twin, m := range map[bool]runner.Migration{
		true:  withFlags(1, "storage-versions", new(storage.Options).Flags),
		false: withFlags(1, "storage-versions", nil),
	} {
		a := newApp(Program{Migrations: []runner.Migration{m}})
		a.globalFlags = pflag.NewFlagSet("", pflag.ContinueOnError)
		assert.Equal(t, twin, a.storageCheck(a.migrationFlags(&cobra.Command{})).Twin(m))
	}
}

func TestAPlatformEmbedsTheCommandsBesideItsOwn(t *testing.T) {
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"migrate", "version"}, 0, "target 8"},
		{[]string{"migrate", "up", "--nope"}, 2, "acme migrate up --help"},
		{[]string{"migrate", "up", "--builtin=other"}, 2, "default, none"},
		{[]string{"migrate", "up", "--kubeconfig", os.DevNull, "--log-format=json"}, 1, `"msg":"command failed"`},
		{[]string{"fail"}, 1, "error: no luck"},
		{[]string{"fail", "extra"}, 2, "--help"},
		{[]string{"panic"}, 1, "panic: bug"},
	} {
		root := &cobra.Command{Use: "acme"}
		root.AddCommand(
			Command(Program{Name: "migrate", Migrations: []runner.Migration{withFlags(7, "seven", nil)}}),
			&cobra.Command{Use: "fail", Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
				return errors.New("no luck")
			}},
			&cobra.Command{Use: "panic", Run: func(*cobra.Command, []string) { panic("bug") }},
		)
		var out bytes.Buffer
		root.SetOut(&out)
		root.SetErr(&out)
		root.SetArgs(c.args)
		t.Setenv("KUBERNETES_SERVICE_HOST", "")
		assert.Equal(t, c.code, Execute(root), c.args)
		assert.Contains(t, out.String(), c.says)
	}
}

func TestSomethingLeftDownOutranksEveryOtherExitCode(t *testing.T) {
	assert.Equal(t, 4, exitCode(errors.Join(usagef("x"), engine.ErrPending, engine.ErrLeftDown), true))
	assert.Equal(t, 3, exitCode(fmt.Errorf("x: %w", engine.ErrPending), true))
}

func TestScriptsGetTheRunnersServerAndUser(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, []byte(`
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}, {name: b, context: {cluster: b, user: b}}]
clusters: [{name: a, cluster: {server: "https://127.0.0.1:1"}}, {name: b, cluster: {server: "https://127.0.0.1:2"}}]
users: [{name: a, user: {token: a}}, {name: b, user: {token: b, as: other, as-groups: [admins]}}]`), 0o600))
	for _, c := range []connection{
		{kubeconfig: path},
		{kubeconfig: path, context: "b"},
		{kubeconfig: path, context: "b", server: "https://127.0.0.1:3", as: "jo"},
		{kubeconfig: os.DevNull, server: "https://127.0.0.1:3", as: "jo"},
	} {
		own, err := c.config()
		require.NoError(t, err)
		data, err := c.forScripts()
		require.NoError(t, err)
		scripts, err := clientcmd.RESTConfigFromKubeConfig(data)
		require.NoError(t, err)
		assert.Equal(t, []any{own.Host, own.BearerToken, own.Impersonate.UserName, len(own.Impersonate.Groups)},
			[]any{scripts.Host, scripts.BearerToken, scripts.Impersonate.UserName, len(scripts.Impersonate.Groups)}, c)
		if c.as != "" {
			assert.Equal(t, []string{c.server, c.as}, []string{own.Host, own.Impersonate.UserName})
		}
	}
}
