package artifact

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"testing/fstest"
	"time"
)

// archive packs files as a tar.gz that depends on nothing but their names, contents and executable bits.
func archive(files fstest.MapFS) ([]byte, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	writer := tar.NewWriter(zipper)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		header := &tar.Header{Name: name, Mode: 0o644, ModTime: time.Unix(0, 0)}
		if entry.IsDir() {
			header.Name, header.Mode = name+"/", 0o755
			return writer.WriteHeader(header)
		}
		file := files[name]
		if file.Mode&0o100 != 0 {
			header.Mode = 0o755
		}
		header.Size = int64(len(file.Data))
		if err := writer.WriteHeader(header); err != nil {
			return err
		}
		_, err = writer.Write(file.Data)
		return err
	})
	err = errors.Join(err, writer.Close(), zipper.Close())
	return packed.Bytes(), err
}
