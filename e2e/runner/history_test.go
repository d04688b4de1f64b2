package runner_test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// bare runs a command with no folder.
func (s *site) bare(code int, args ...string) binary.Result {
	s.t.Helper()
	return binary.Run(s.t, s.proxy.Kubeconfig, append(args, "-n", s.ns)...).Expect(s.t, code)
}

func TestAnEarlierChoiceHolds(t *testing.T) {
	s := newSite(t, "35")
	s.script(35, "")
	s.script(36, "")
	s.run(0, "up", "--no-builtin", "--target=36")
	assert.Contains(t, s.bare(1, "up").Stderr, "--migrations DIR")
	assert.Equal(t, "36", s.version())

	s.bare(0, "up", "--migrations", s.dir)
	assert.Equal(t, []string{"35", "36"}, s.read("ran"))

	s.bare(0, "up", "--migrations=", "--builtin=storage-classes")
	assert.Contains(t, s.bare(0, "up").Stdout, "Version 38 is the target")
}

func TestADeletedCounterIsNoFreshInstall(t *testing.T) {
	s := newSite(t, "35")
	s.run(0, "up", "--target=36")
	s.Delete(t, "v1", "ConfigMap", s.ns+"/cozystack-version")
	remedy := regexp.MustCompile("`(stamp \\d+)`").FindStringSubmatch(s.run(1, "up").Stderr)
	require.NotNil(t, remedy)
	assert.Empty(t, s.version())

	s.run(0, strings.Fields(remedy[1])...)
	assert.Contains(t, s.run(0, "up").Stdout, "Version 36 → 38")
}

func TestAChartThatIsNewToTheRunnerStartsAtTheFirstMigration(t *testing.T) {
	s := newSite(t, "")
	flags := []string{"up", "--builtin=none", "--missing-counter=migrate", "--protect-counter=false"}
	assert.Contains(t, s.run(0, flags...).Stdout, "no migration yet")
	s.script(1, "")
	s.script(2, "")
	s.run(0, flags...)
	assert.Equal(t, []string{"1", "2"}, s.read("ran"))
	assert.Empty(t, s.Get(t, "v1", "ConfigMap", s.ns+"/cozystack-version").GetLabels())
}

func TestWhatRanBeforeTheHistoryIsNotRepeatedLightly(t *testing.T) {
	s := newSite(t, "56")
	for n := 1; n < 56; n++ {
		s.script(n, "")
	}
	out := s.run(0, "status", "--no-builtin").Stdout
	assert.Equal(t, 55, strings.Count(out, "ran before the history began"))
	assert.NotContains(t, out, "`run")

	program, err := binary.Path()
	require.NoError(t, err)
	for _, answer := range []string{"\n", "yes\n"} {
		cmd := exec.CommandContext(t.Context(), program,
			s.args([]string{"run", "21", "--no-builtin", "--kubeconfig", s.Kubeconfig})...)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
		screen, err := pty.Start(cmd)
		require.NoError(t, err)
		_, err = io.WriteString(screen, answer)
		require.NoError(t, err)
		shown, _ := io.ReadAll(screen) // Linux ends a terminal with an error.
		assert.Equal(t, answer == "yes\n", cmd.Wait() == nil)
		require.NoError(t, screen.Close())
		assert.Contains(t, string(shown), "Run it again? [y/N]")
	}
	assert.Equal(t, []string{"21"}, s.read("ran"))
}

func TestNothingIsChangedWhoseNoteIsNotStored(t *testing.T) {
	s := newSite(t, "1")
	s.proxy.Intercept(testbed.Failing(http.MethodGet, "/configmaps/cozystack-version-history-2", 403, "denied"))
	var failed binary.Report
	s.run(1, "up", "--builtin=trial", "--trial=notes", "-o", "json").Decode(t, &failed)
	assert.LessOrEqual(t, failed.Migrations[0].Counts.Done, len(s.history().Notes))
	assert.Equal(t, "failed", s.status().Migrations[0].State)

	var tally testbed.Tally
	s.proxy.Intercept(tally.Count)
	assert.Contains(t, s.run(0, "up", "--trial=notes").Stdout, "8000 done")
	assert.Len(t, s.history().Notes, 8000)
	assert.NotContains(t, s.run(0, "history").Stdout, "did not fit")
	assert.Less(t, tally.Writes.Load(), int64(200))
}

func TestAnAuthorsMigrationMayHaveTheNameOfTheStorageCheck(t *testing.T) {
	s := newSite(t, "1")
	assert.Contains(t, s.run(0, "up", "--builtin=trial", "--storage-versions=needed").Stdout, "Deployment/web  try it")
}

func TestACrashIsNotTakenForWrongUsage(t *testing.T) {
	s := newSite(t, "1")
	result := s.start("plan", "--builtin=trial", "--trial=crash").Wait()
	assert.Contains(t, result.Stderr, "in a goroutine of the migration's own")
	assert.NotContains(t, []int{0, 2, 3}, result.Code)
}
