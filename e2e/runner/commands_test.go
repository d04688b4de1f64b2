package runner_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
)

func TestWrongUsageExitsWithTwo(t *testing.T) {
	for _, args := range [][]string{
		{"upp"}, {"up", "extra"}, {"up", "--nope"}, {"up", "--target=x"}, {"up", "--in-use=maybe"},
		{"up", "-o", "xml"}, {"up", "--concurrency=0"},
		{"up", "--scripts=/nowhere"}, {"up", "--exit-code"}, {"up", "--builtin=x"}, {"up", "--no-builtin"},
		{"run"}, {"run", "x"}, {"stamp", "--", "-1"}, {"rebind", "--from=a"}, {"rebind", "--from=a", "--to=b", "-l", "=="},
	} {
		result := binary.Run(t, os.DevNull, args...).Expect(t, 2)
		assert.Contains(t, result.Stderr, "--help", args)
		assert.Empty(t, result.Stdout, args)
	}
}

func TestCommandsThatNeedNoCluster(t *testing.T) {
	assert.Contains(t, binary.OK(t, os.DevNull).Stdout, "Usage:")
	assert.Contains(t, binary.OK(t, os.DevNull, "completion", "bash").Stdout, "cozymigrate")
	assert.Equal(t, 38, binary.JSON[struct{ Target int }](t, os.DevNull, "version").Target)
	assert.Contains(t, binary.Run(t, os.DevNull, "status").Expect(t, 1).Stderr, "--kubeconfig")
}

func TestEveryFormatSaysTheSame(t *testing.T) {
	s := newSite(t, "35")
	for line := range strings.Lines(s.run(0, "up", "--log-format=json", "--target=37").Stderr) {
		var entry struct{ Msg string }
		require.NoError(t, json.Unmarshal([]byte(line), &entry))
		assert.NotRegexp(t, `\d`, entry.Msg, "what varies is in fields")
	}
	for _, command := range [][]string{{"plan"}, {"status"}, {"history"}, {"run", "35"}, {"stamp", "37"}} {
		fromYAML, err := yaml.YAMLToJSON([]byte(s.run(0, append(command, "-o", "yaml")...).Stdout))
		require.NoError(t, err)
		assert.JSONEq(t, s.run(0, append(command, "-o", "json")...).Stdout, string(fromYAML), command)
		assert.NotContains(t, s.run(0, command...).Output(), "\x1b", "no colour without a terminal")
	}
}

func TestATerminalGetsColourUnlessItDeclines(t *testing.T) {
	s := newSite(t, "35")
	program, err := binary.Path()
	require.NoError(t, err)
	for env, coloured := range map[string]bool{"TERM=xterm": true, "TERM=dumb": false, "NO_COLOR=1": false} {
		cmd := exec.CommandContext(t.Context(), program, s.args([]string{"plan", "--kubeconfig", s.Kubeconfig})...)
		cmd.Env = []string{env}
		screen, err := pty.Start(cmd)
		require.NoError(t, err)
		shown, _ := io.ReadAll(screen) // Linux ends a terminal with an error
		require.NoError(t, errors.Join(cmd.Wait(), screen.Close()))
		assert.Contains(t, string(shown), "Plan:")
		assert.Equal(t, coloured, strings.Contains(string(shown), "\x1b["), env)
	}
}

func TestRunLeavesTheCounterAndStampIsRecorded(t *testing.T) {
	s := newSite(t, "garbage")
	s.run(0, "run", "36")
	assert.Equal(t, "garbage", s.version())
	s.run(1, "run", "12")

	s.run(0, "stamp", "40")
	s.run(0, "stamp", "36")
	assert.Equal(t, "36", s.version())
	runs := s.history().Runs
	require.Len(t, runs, 3)
	assert.Equal(t, "run", runs[0].Command)
	assert.NotEmpty(t, runs[0].Build)
	assert.Equal(t, `version set to 40 by hand; it was "garbage"`, runs[1].Message)
}

func TestANumberThatRanUnderAnotherNameWasNeverRun(t *testing.T) {
	s := newSite(t, "36")
	s.script(36, "")
	s.run(0, "up", "--no-builtin")
	require.NoError(t, os.Remove(filepath.Join(s.dir, "36")))

	m := binary.JSON[binary.Status](t, s.Kubeconfig, "status", "-n", s.ns, "--builtin=storage-classes").Migrations[1]
	assert.Equal(t, "never-run", m.State)
	assert.Contains(t, m.Detail, "number 36 ran as script-36")
	s.run(0, "run", "36", "--builtin=storage-classes")
	assert.Contains(t, s.run(0, "history").Stdout, "36 drop-storage-class-value")
	assert.Equal(t, "none", s.status().Builtin, "one migration run by hand is no choice of a set")
}

func TestFiftyRetriesOfAFailingMigration(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, "")
	s.script(39, "exit 7")
	for range 50 {
		s.run(1, "up")
	}
	assert.Equal(t, 1, strings.Count(strings.Join(s.read("ran"), " "), "38"), "finished work is not repeated")
	runs := s.history().Runs
	require.Len(t, runs, 2)
	assert.Equal(t, 50, runs[1].Attempts)
	assert.Contains(t, runs[1].Message, "exit status 7")
}
