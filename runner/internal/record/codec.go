// Package record reads and edits the records that Helm keeps of its releases, one Secret for each revision.
//
// Helm's own types are of no use here. A round trip through Helm 3's drops the fields of Helm 4 and rounds large
// integers, and its storage driver passes over a record that it cannot read.
//
// A manifest holds Secrets, so no error of this package quotes one.
package record

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
)

const (
	// MaxSize bounds a record's JSON, and so the memory that a small Secret can make us use.
	MaxSize = 16 << 20
	// maxStored leaves Helm the room to write a longer status into the record later.
	maxStored = corev1.MaxSecretSize - 1024
	maxHooks  = 10_000
)

var (
	errDamaged   = errors.New("it is damaged")
	errOversized = fmt.Errorf("it is over %d MiB", MaxSize>>20)
	errNoRoom    = errors.New("the edited record would not fit in a Secret")

	gzipMagic = []byte{0x1f, 0x8b, 0x08}
)

// Record is one revision of a release.
type Record struct {
	// Namespace is where the release's objects go. The record may be stored elsewhere.
	Namespace string
	Status    string
	// ServerSide says that Helm 4 applied the revision on the server side.
	ServerSide bool

	stored, json []byte
	// manifests are the release's manifest, and then that of each hook.
	manifests []string
}

// Chart is what a record says about the chart's values.
type Chart struct {
	Metadata struct{ Name, Version string }
	Values   json.RawMessage
	Schema   []byte
	// Given has the top-level keys of the values that the revision was given, which may be secret.
	Given []string `json:"-"`
}

// decoded bounds the JSON that the whole process holds at a time, however many clusters and releases it is at.
var decoded = semaphore.NewWeighted(MaxSize)

// open decodes the key "release" of a record's Secret. The record may be used until done is called.
func open(ctx context.Context, stored []byte) (record *Record, done func(), err error) {
	packed, err := base64.StdEncoding.AppendDecode(nil, stored)
	if err != nil {
		return nil, nil, errDamaged
	}
	size := int64(len(packed))
	compressed := bytes.HasPrefix(packed, gzipMagic) && size >= 4 // old records are not
	if compressed {
		size = int64(binary.LittleEndian.Uint32(packed[size-4:])) // a gzip stream ends with its size
	}
	if size > MaxSize {
		return nil, nil, fmt.Errorf("%w or over %d MiB", errDamaged, MaxSize>>20)
	}
	if err := decoded.Acquire(ctx, size); err != nil {
		return nil, nil, passThrough{context.Cause(ctx)}
	}
	done = func() { decoded.Release(size) }
	data := packed
	if compressed {
		data, err = unpack(packed, size)
	}
	if err == nil {
		record, err = parse(stored, data)
	}
	if err != nil {
		done()
		return nil, nil, err
	}
	return record, done, nil
}

// unpack fails unless the stream has just the size that it claims.
func unpack(packed []byte, size int64) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, errDamaged
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(reader, data); err != nil {
		return nil, errDamaged
	}
	if _, err := io.ReadFull(reader, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return nil, errDamaged
	}
	return data, nil
}

func parse(stored, data []byte) (*Record, error) {
	var fields *struct {
		Namespace   string
		Info        struct{ Status string }
		ApplyMethod string `json:"apply_method"`
		Manifest    string
		Hooks       hookManifests
	}
	if err := json.Unmarshal(data, &fields); err != nil || fields == nil {
		return nil, errDamaged
	}
	return &Record{
		Namespace: fields.Namespace, Status: fields.Info.Status, ServerSide: fields.ApplyMethod == "ssa",
		stored: stored, json: data, manifests: append([]string{fields.Manifest}, fields.Hooks...),
	}, nil
}

// hookManifests decodes hooks one at a time, so that it can stop at a number that no chart has.
type hookManifests []string

func (h *hookManifests) UnmarshalJSON(data []byte) error {
	*h = nil
	return members(data, '[', func(_ string, _ int, value []byte) error {
		var hook struct{ Manifest string }
		if err := json.Unmarshal(value, &hook); err != nil || len(*h) == maxHooks {
			return errDamaged
		}
		*h = append(*h, hook.Manifest)
		return nil
	})
}

// Chart returns the chart that the revision was made from.
func (r *Record) Chart() (*Chart, error) {
	var fields struct {
		Chart  Chart
		Config map[string]sizeOf
	}
	if err := json.Unmarshal(r.json, &fields); err != nil {
		return nil, errDamaged
	}
	fields.Chart.Given = slices.Sorted(maps.Keys(fields.Config))
	return &fields.Chart, nil
}

// Mentions is a quick test of whether a text can be the value of anything in the manifests. It errs towards yes.
func (r *Record) Mentions(text string) bool {
	return slices.ContainsFunc(r.manifests, func(manifest string) bool {
		// YAML can also spell a text with escapes, or in base64.
		spellings := []string{text, `\x`, `\u`, `\U`, `\/`, "\\\n", "\\\r", "binary"}
		return slices.ContainsFunc(spellings, func(s string) bool { return strings.Contains(manifest, s) })
	})
}

// Objects lists the objects of the manifest, and then those of the hooks.
func (r *Record) Objects() ([]Object, error) {
	var all []Object
	for i, manifest := range r.manifests {
		objects, err := objectsOf(manifest, i > 0)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// Edited returns what to store in place of the record, or nil if the editor changes nothing.
// Every byte of the JSON outside the changed manifests stays as it is.
func (r *Record) Edited(editor Editor) ([]byte, error) {
	manifests := make([]string, len(r.manifests))
	for i, manifest := range r.manifests {
		var err error
		if manifests[i], err = editManifest(manifest, i > 0, editor); err != nil {
			return nil, err
		}
	}
	if slices.Equal(manifests, r.manifests) {
		return nil, nil
	}
	data, err := r.withManifests(manifests)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, errOversized
	}
	if check, err := parse(nil, data); err != nil || !slices.Equal(check.manifests, manifests) {
		return nil, errDamaged
	}
	stored, err := pack(data)
	if err != nil {
		return nil, err
	}
	if len(stored) > max(maxStored, len(r.stored)) {
		return nil, errNoRoom
	}
	return stored, nil
}

// withManifests splices the manifests that have changed into the record's JSON.
func (r *Record) withManifests(manifests []string) ([]byte, error) {
	var out []byte
	copied := 0
	splice := func(index, start int, value []byte) error {
		if index >= len(manifests) || manifests[index] == r.manifests[index] {
			return nil
		}
		quoted, err := json.Marshal(manifests[index])
		out = append(append(out, r.json[copied:start]...), quoted...)
		copied = start + len(value)
		return err
	}
	err := members(r.json, '{', func(key string, start int, value []byte) error {
		if key == "manifest" {
			return splice(0, start, value)
		}
		if key != "hooks" {
			return nil
		}
		index := 0
		return members(value, '[', func(_ string, hookStart int, hook []byte) error {
			index++
			return members(hook, '{', func(key string, fieldStart int, value []byte) error {
				if key != "manifest" {
					return nil
				}
				return splice(index, start+hookStart+fieldStart, value)
			})
		})
	})
	return append(out, r.json[copied:]...), err
}

// members visits the values of a JSON object or array, each with its key and offset. Null has none.
func members(data []byte, opening json.Delim, visit func(key string, start int, value []byte) error) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	first, err := decoder.Token()
	if err != nil || first != nil && first != opening {
		return errDamaged
	}
	for first != nil && decoder.More() {
		var key string
		if opening == '{' {
			token, err := decoder.Token()
			if err != nil {
				return errDamaged
			}
			key, _ = token.(string)
		}
		var size sizeOf
		if err := decoder.Decode(&size); err != nil {
			return errDamaged
		}
		end := int(decoder.InputOffset())
		if err := visit(key, end-int(size), data[end-int(size):end]); err != nil {
			return err
		}
	}
	return nil
}

// sizeOf measures a JSON value without copying it.
type sizeOf int

func (s *sizeOf) UnmarshalJSON(data []byte) error {
	*s = sizeOf(len(data))
	return nil
}

func pack(data []byte) ([]byte, error) {
	var packed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	if err != nil {
		return nil, err
	}
	if _, err := writer.Write(data); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), nil
}
