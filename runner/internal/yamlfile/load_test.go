package yamlfile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// folderOf takes names and contents in turn.
func folderOf(files ...string) fs.FS {
	fsys := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		fsys[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	return fsys
}

func mustLoad(t *testing.T, files ...string) Folder {
	t.Helper()
	folder, err := Load(folderOf(files...), "")
	require.NoError(t, err)
	return folder
}

func problemsOf(t *testing.T, files ...string) Problems {
	t.Helper()
	_, err := Load(folderOf(files...), "")
	var problems Problems
	require.ErrorAs(t, err, &problems)
	return problems
}

// inStep puts lines in a step of ConfigMaps, from line 3 on.
func inStep(lines ...string) string {
	return "steps:\n  - resource: configmaps\n    " + strings.Join(lines, "\n    ") + "\n"
}

// mistakes each have one problem. The schema can see those that are marked as of shape.
var mistakes = []struct {
	text    string
	line    int
	says    string
	ofShape bool
}{
	{"", 1, "the file is empty", true},
	{"# nothing yet\n---\n", 1, "the file is empty", true},
	{"- resource: pods\n", 1, "not a mapping", true},
	{"description: x\n", 1, "has no `steps`", true},
	{"steps: []\ndeferable: true\n", 2, `unknown key "deferable"; did you mean "deferrable"?`, true},
	{"step: []\n", 1, `did you mean "steps"?`, true},
	{"steps: []\ncolour: red\n", 2, "the keys here are description, deferrable", true},
	{"steps: []\ndeferrable: maybe\n", 2, "must be true or false", true},
	{"steps: []\nin: tenant\n", 2, "must be cluster or tenants", true},
	{"steps: []\nafter: 4\n", 2, "must be a list", true},
	{"steps: []\nafter: [7]\n", 2, "does not come before this one", false},
	{"steps: []\nafter: [first]\n", 2, "other than a number", true},
	{"steps: []\n---\nsteps: []\n", 3, "a second YAML document", false},
	{"steps:\n  resource: pods\n", 1, "start each step with a dash", true},
	{"steps:\n  - edit\n", 2, "step 1 is not a mapping", true},
	{"steps:\n  - edit: .\n", 2, "has no `resource`", true},
	{"steps:\n  - {kind: Pod, edit: .}\n", 2, `did you mean "resource"?`, true},
	{"steps:\n  - {resource: apps/v1/deployments, edit: .}\n", 2, "not the name of a resource", false},
	{"steps:\n  - {resource: '*', edit: .}\n", 2, "not the name of a resource", false},
	{"steps:\n  - resource: *.example.com\n    edit: .\n", 2, "put the name in quotes", false},

	{inStep("name: x"), 2, "has no verb", true},
	{inStep("edti: ."), 3, `did you mean "edit"?`, true},
	{inStep("handover: .a"), 3, `did you mean "handOver"?`, true},
	{inStep("lables: a=b", "delete: true"), 3, `did you mean "labels"?`, true},
	{inStep("edit: .", "name: x", "delete: true"), 5, "two verbs, `edit` and `delete`", true},
	{inStep("edit: .", "edit: ."), 4, `"edit" is given twice, first on line 3`, false},
	{inStep("delete: true"), 3, "nothing narrows this `delete`", true},
	{inStep("delete: orphan", `namespace: "*"`), 3, "nothing narrows this `delete`", false},
	{inStep("delete: true", `labels: " "`), 4, "`labels` is empty", false},
	{inStep("delete: true", "where:"), 4, "`where` is empty", true},
	{inStep("delete: true", "labels: !legacy"), 4, "put the value in quotes", false},
	{inStep("delete: false", "name: x"), 3, "must be true or orphan", true},
	{inStep("keep: false"), 3, "must be true;", true},
	{inStep("edit: .", "labels: {app: redis}"), 4, "as in app=redis", true},
	{inStep("edit: .", "labels: a b"), 4, "is not a label selector", false},
	{inStep("edit: .", "name: redis-*"), 4, "`where` can match several", false},
	{inStep("edit: .", "namespace: Tenant_1"), 4, "not the name of a namespace", false},
	{inStep("edit: .", "namespace: {{ .Release.Namespace }}"), 4, "not Helm templates", false},
	{inStep("wait: .a", "timeout: 30"), 4, "with a unit", true},

	{inStep("edit: .a = ("), 3, "`edit` is not valid jq", false},
	{inStep("edit: |", "  .a = 1", "  | .b = )", "  | .c = 3"), 5, `unexpected token ")"`, false},
	{inStep("edit: .a = 'x'"), 3, "straight double quotes", false},
	{inStep(`edit: .a = "x #y"`), 3, "YAML drops a #", false},
	{inStep(`edit: .a += {b: "c"}`), 3, "holds a colon", false},
	{inStep(`copy: {kind: "Secret"}`), 3, "put the expression in single quotes", true},
	{inStep("edit: .a = medium"), 3, "function not defined: medium/0", false},
	{inStep(`edit: .a == "b"`), 3, "assign with =", false},
	{inStep("delete: true", `where: .a = "b"`), 4, "compare with ==", false},
	{inStep("delete: true", `where: .c and (.spec | .a = "b")`), 4, "compare with ==", false},
	{inStep("handOver: new-release"), 3, `'"new-release"'`, false},
	{inStep("edit: .a = $pods"), 3, "unknown variable $pods; bind it under `with`", false},
	{inStep("with: {claims: {resource: pvc}}", "edit: |", "  .a = 1", "  | .b = $claim"), 6, "did you mean $claims?",
		false},
	{inStep("with: {my-claims: {resource: pvc}}", "edit: ."), 3, "cannot name a jq variable", false},
	{inStep("with: {claims: {labels: a=b}}", "edit: ."), 3, "`claims` has no `resource`", true},
	{inStep("require: {why: because}", "edit: ."), 3, "`require` has no `that`", true},
	{inStep("require: {that: .a, why: not yet, sorry}", "edit: ."), 3, "a comma inside { }", true},
	{inStep("require: {that: $x}", "edit: ."), 3, "`that` uses the unknown variable $x", false},
	{inStep("edit: .a = $ENV.HOME"), 3, "cannot read the environment", false},
	{inStep("edit: .a = env.HOME"), 3, "cannot read the environment", false},
	{inStep(`edit: import "a" as $a; .`), 3, "cannot read the environment or files", false},
	{inStep("edit: .a = input"), 3, "not valid jq", false},
	{inStep("values: del(.a)"), 2, "is for Flux's HelmReleases", false},
	{"steps: [{resource: hr, values: '.a = ('}]", 1, "not valid yq", false},
	{"steps: [{resource: hr, values: '.a = $b'}]", 1, "unknown variable $b", false},
	{"steps: [{resource: hr, values: '.a = strenv(HOME)'}]", 1, "cannot read the environment", false},
	{`steps: [{resource: hr, values: '.a = load_str("a")'}]`, 1, "cannot read the environment or files", false},

	{inStep("create: {apiVersion: v1, kind: Pod, metadata: {name: a}}"), 2, "`create` selects nothing", true},
	{"steps:\n  - create: {apiVersion: v1, kind: Pod, metadata: {generateName: a}}\n", 2, "metadata.name", false},
	{"steps:\n  - create: |\n      kind: Pod\n      kind: Pod\n", 4, "given twice", false},

	{"steps:\n  - resource: pods\n    name: a\n   edit: .\n", 4, "not valid YAML", false},
	{"steps:\n\t- resource: pods\n", 2, "indent with spaces", false},
	{"steps: []\ndescription: caf\xe9\n\n", 2, "save the file as UTF-8", false},
	{"```yaml\nsteps: []\n```\n", 1, "from Markdown", false},
	{"description:\u00a0A.\nsteps: []\n", 2, "no-break spaces", false},
	{"steps: [{resource: widgets.example.com., optional: true, edit: .}]", 1, "not the name of a resource", false},
	{inStep("edit: .a = 1, .b = 2 | .c = 3"), 3, "gives several results", false},
	{inStep("delete: true", "where: >", "  .a # Old ones", "  and .b"), 4, "would hide all that follows", false},
	{"steps:\n- resource: hr\n  values: >\n    del(.a) # Old\n    | del(.b)\n", 3, "would hide all that follows",
		false},
	{"steps: []\n<<: 3\n", 1, "<< takes a mapping", false},
}

func TestEachMistakeHasItsLineCauseAndRemedy(t *testing.T) {
	for _, mistake := range mistakes {
		t.Run(mistake.says, func(t *testing.T) {
			for _, text := range []string{mistake.text, strings.ReplaceAll(mistake.text, "\n", "\r\n")} {
				problems := problemsOf(t, "7-a.yaml", text)
				require.Len(t, problems, 1, problems.Error())
				assert.Equal(t, Position{"7-a.yaml", mistake.line}, problems[0].Position, problems.Error())
				assert.Contains(t, problems.Error(), mistake.says)
				assert.NotEmpty(t, problems[0].Remedy)
			}
		})
	}
}

func TestAllTheMistakesOfAFolderShowAtOnce(t *testing.T) {
	problems := problemsOf(t,
		"1-a.yaml", inStep("edit: .a = $b", "lables: a"), "01-b.yml", "steps: []", "2-a.yaml", "steps: []",
		"3_c.yaml", "steps: []", "rename.yaml", inStep("edit: ."), "4-d.yaml/inner", "")
	for i, want := range []string{
		"1-a.yaml:3: `edit` uses the unknown variable", "1-a.yaml:4: unknown key",
		"3_c.yaml:1: a migration's file must be",
		"4-d.yaml:1: it cannot be read", "rename.yaml:1: a migration's file must be",
		"1-a.yaml:1: duplicate number: 01-b.yml is migration 1 too; give the newer one the next free number, 5",
		`2-a.yaml:1: duplicate name: 1-a.yaml is named "a" too`,
	} {
		require.Greater(t, len(problems), i)
		assert.Contains(t, problems[i].String(), want)
	}
	assert.Len(t, problems, 7)
}

func TestMistakesNeverQuoteASecret(t *testing.T) {
	for _, value := range []string{"*hunter2", "!hunter2", "!!int hunter2", "[hunter2", "hunter2: hunter2",
		`"\hunter2"`} {
		text := "steps:\n  - create:\n      apiVersion: v1\n      kind: Secret\n      metadata: {name: a}\n" +
			"      stringData:\n        password: " + value + "\n"
		assert.NotContains(t, problemsOf(t, "1-a.yaml", text).Error(), "unter2", value)
	}
}

// summary is all that a file means, without where it says so.
func summary(f *File) string {
	out := fmt.Sprintln(f.From, f.name, f.description, f.deferrable, f.inTenants, f.after)
	text := func(e *expression) string {
		if e == nil {
			return ""
		}
		return e.text
	}
	of := func(s selection) string {
		return fmt.Sprint(s.resource, "|", s.namespace, "|", s.name, s.labels, s.optional)
	}
	for _, s := range f.steps {
		out += fmt.Sprintln(of(s.selection), text(s.where), text(s.require), s.unmet, s.timeout, s.verb,
			text(s.expression), s.orphan, s.manifest.json)
		for _, l := range s.lists {
			out += fmt.Sprintln(l.variable, of(l.selection))
		}
	}
	return out
}

func readSample(t testing.TB) string {
	data, err := os.ReadFile("testdata/012-every-key.yaml")
	require.NoError(t, err)
	return string(data)
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	sample := readSample(t)
	want := mustLoad(t, "012-every-key.yaml", sample)[0]
	assert.Equal(t, []int{10, 11}, want.Migration().After, "010 is no octal number")
	assert.Equal(t, "007", want.steps[3].name)
	assert.JSONEq(t, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "done", "labels": null},
		"immutable": true, "data": {"on": "2024-01-01", "mode": "0644"}}`, want.steps[7].manifest.json)

	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "CR": strings.ReplaceAll(sample, "\n", "\r"),
		"byte-order mark": "\ufeff" + sample, "UTF-16": utf16, "no last line end": strings.TrimSpace(sample),
	} {
		got := mustLoad(t, "12-every-key.YML", text)[0]
		assert.Equal(t, summary(want), summary(got), name)
		assert.Equal(t, want.checksum, got.checksum, name)
	}
	for name, text := range map[string]string{
		"markers": "\ufeff# Note.\n---\n" + sample + "...\n", "trailing marker": sample + "---\n# The end.\n",
		"directive": "%YAML 1.1\n---\n" + sample,
	} {
		got := mustLoad(t, "12-every-key.yaml", text)[0]
		assert.Equal(t, summary(want), summary(got), name)
		assert.NotEqual(t, want.checksum, got.checksum, name)
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	anchored := mustLoad(t, "1-a.yaml", `steps:
  - <<: &apps {resource: &hr helmreleases, labels: app=redis}
    edit: .a = 1
  - <<: [{labels: app=first}, *apps]
    wait: .a
  - labels: app=own
    <<: *apps
    with: {others: {resource: *hr}}
    delete: true`)
	plain := mustLoad(t, "1-a.yaml", `steps:
  - {resource: helmreleases, labels: app=redis, edit: .a = 1}
  - {resource: helmreleases, labels: app=first, wait: .a}
  - {resource: helmreleases, labels: app=own, with: {others: {resource: helmreleases}}, delete: true}`)
	assert.Equal(t, summary(plain[0]), summary(anchored[0]))
}

func TestAMountedConfigMapAndOtherFiles(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, folderOf(
		"..2026_01_01/10-b.yaml", "steps: []", "..2026_01_01/9-a.yaml", "steps: []", "README.md", "{", "11", "exit 0",
		"values.yaml", "{{ broken", "workflow.yml", "steps: [{run: make}]", "9-a.yaml~", "", "9-a.yaml.orig", "",
		"._9-a.yaml", "\x00", "_12-draft.yaml", inStep("edit: ."), "lib/13-c.yaml", "")))
	for link, target := range map[string]string{
		"..data": "..2026_01_01", "9-a.yaml": "..data/9-a.yaml", "10-b.yaml": "..data/10-b.yaml",
	} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe.yaml"), 0o600))
	folder, err := Load(os.DirFS(dir), dir)
	require.NoError(t, err)
	require.Len(t, folder, 2)
	assert.Equal(t, []string{filepath.Join(dir, "9-a.yaml"), filepath.Join(dir, "10-b.yaml")},
		[]string{folder[0].Path, folder[1].Path})

	require.NoError(t, os.Symlink("..data/gone", filepath.Join(dir, "12-gone.yaml")))
	_, err = Load(os.DirFS(dir), dir)
	assert.ErrorContains(t, err, "12-gone.yaml:1: it cannot be read: no such file")
}

func TestLimits(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for text, says := range map[string]string{
		"steps: []\n" + strings.Repeat("#", maxFileBytes):                                 "larger than 512 KiB",
		"steps: " + strings.Repeat("[", 200) + strings.Repeat("]", 200):                   "more than 100 levels",
		"steps: " + strings.Repeat("[", 100_000):                                          "more than 100 levels",
		"steps: &loop [*loop, *loop]":                                                     "its own alias",
		"steps: [" + strings.Repeat("{resource: a, edit: .}, ", maxSteps+1) + "]":         "more than 200 steps",
		inStep("edit: ." + strings.Repeat(" | .", maxExpressionBytes)):                    "longer than 16 KiB",
		"a: &a " + strings.Repeat("x", 1<<18) + "\nb: [" + strings.Repeat("*a,", 9) + "]": "aliases expanded",
		laughs: "aliases expanded",
	} {
		problems := problemsOf(t, "1-a.yaml", text)
		require.Len(t, problems, 1, says)
		assert.Contains(t, problems.Error(), says)
	}
	assert.Len(t, problemsOf(t, "1-a.yaml", "steps:\n"+strings.Repeat("- {}\n", 100)), maxProblems)
}

func TestOnlyADeferrableEditOfValuesIsRechecked(t *testing.T) {
	const steps = "steps: [{resource: hr, values: '.a as $a | .b = $a | .c = \"$d env(e)\" | .load = 1'}]"
	migrations := mustLoad(t, "1-a.yaml", steps, "2-b.yaml",
		"deferrable: yes\nin: tenants\ndescription: B.\n"+steps).Migrations()
	assert.False(t, migrations[0].Recheck)
	b := migrations[1]
	assert.True(t, b.Recheck && b.Deferrable && b.InTenants)
	assert.Equal(t, "B.", b.Description)
}

func TestGaps(t *testing.T) {
	folder := mustLoad(t, "1-a.yaml", "steps: []", "3-b.yaml", "steps: []")
	assert.Contains(t, folder.Gaps(nil).Error(), "3-b.yaml:1: migration 2 is missing")
	assert.Empty(t, folder.Gaps([]int{2, 4, 9}), "scripts may leave out numbers among themselves")
	assert.Contains(t, folder.Gaps([]int{2, 5}).Error(), "3-b.yaml:1: migration 4 is missing")
}

func TestWarnsOfOvertakingADeferrableMigration(t *testing.T) {
	warnings := mustLoad(t,
		"1-late.yaml", "deferrable: true\nsteps: [{resource: helmreleases.helm.toolkit.fluxcd.io, edit: .}]",
		"2-unsafe.yaml", "steps:\n- {resource: cm, edit: .}\n- {resource: hr, edit: .}",
		"3-after.yaml", "after: [1]\nsteps: [{resource: HelmRelease, edit: .}]",
		"4-by-way-of.yaml", "after: [3]\nsteps: [{resource: hr, edit: .}]",
		"5-elsewhere.yaml", "in: tenants\nsteps: [{resource: hr, edit: .}]",
		"6-other.yaml", "steps: [{resource: helmreleases.example.com, edit: .}]",
		"7-reads.yaml", `steps: [{resource: cm, with: {all: {resource: "*.helm.toolkit.fluxcd.io"}}, edit: .}]`,
	).Warnings()
	require.Len(t, warnings, 2)
	assert.Equal(t, "2-unsafe.yaml:3: deferrable migration 1 (late) changes helmreleases.helm.toolkit.fluxcd.io too, "+
		"and may finish after this one; add `after: [1]`, unless the order does not matter", warnings[0].String())
	assert.Equal(t, "7-reads.yaml", warnings[1].File)
}

func TestWarnsOfAConditionWithManyAnswers(t *testing.T) {
	for condition, doubtful := range map[string]bool{
		`.spec.containers[].name == "a"`:                      true,
		`.a and (.spec.containers[] | .name == "a")`:          true,
		`any(.spec.containers[]; .name == "a")`:               false,
		`[.spec.containers[].name] | index("a")`:              false,
		`.status.conditions[] | select(.type == "A") | .true`: false,
		`"\(.a | split("#"))" == "b"`:                         false,
	} {
		warnings := mustLoad(t, "1-a.yaml", inStep("wait: '"+condition+"'")).Warnings()
		assert.Equal(t, doubtful, len(warnings) == 1, condition)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(readSample(f))
	for _, mistake := range mistakes {
		f.Add(mistake.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		folder, err := Load(folderOf("12-a.yaml", text), "")
		if err != nil {
			var problems Problems
			require.ErrorAs(t, err, &problems)
			for _, problem := range problems {
				require.True(t, problem.Line > 0 && problem.Cause != "" && problem.Remedy != "", problem)
				require.NotContains(t, problem.String(), "\n")
			}
			return
		}
		for _, s := range folder[0].steps { // Planning counts on all this.
			require.Contains(t, verbs, string(s.verb))
			switch s.verb {
			case verbCreate:
				require.NotEmpty(t, s.manifest.json)
			case verbDelete:
				require.True(t, s.namespace != "" || s.name != "" || s.where != nil ||
					s.labels != nil && !s.labels.Empty())
			case verbKeep:
			default:
				require.True(t, s.expression.query != nil || s.verb == verbValues)
			}
			require.True(t, s.where == nil || s.where.query != nil)
		}
		require.LessOrEqual(t, len(folder.Warnings()), 3*len(folder[0].steps))
	})
}
