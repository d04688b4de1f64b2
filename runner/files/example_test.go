package files_test

import (
	"fmt"
	"testing/fstest"

	"github.com/cozystack/cozymigrate/runner/files"
)

func ExampleLoad() {
	// In a program, this is a folder of an embed.FS.
	folder := fstest.MapFS{"001-drop-old-label.yaml": {Data: []byte(`
description: Nothing reads this label any more.
steps:
  - resource: configmaps
    labels: example.com/old
    edit: del(.metadata.labels["example.com/old"])
`)}}
	migrations, _ := files.Load(folder)
	fmt.Println(migrations[0].From, migrations[0].Name)

	folder["002-tidy.yaml"] = &fstest.MapFile{Data: []byte("steps:\n  - {resource: pods, lables: old, delete: true}")}
	_, err := files.Load(folder)
	fmt.Println(err)
	// Output:
	// 1 drop-old-label
	// 002-tidy.yaml:2: unknown key "lables"; did you mean "labels"?
}
