package runner

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"strconv"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// These conversions walk a value in place of encoding and decoding it, which would be most of an edit's cost.

// toJQ copies a value into the types that jq takes. Long integers keep every digit.
func toJQ(value any) (any, error) {
	switch v := value.(type) {
	case nil, bool, string, int, float64, json.Number:
		return v, nil
	case int64:
		return json.Number(strconv.FormatInt(v, 10)), nil
	case map[string]any:
		if v == nil {
			return map[string]any{}, nil
		}
		return convertMap(v, toJQ)
	case []any:
		return convertList(v, toJQ)
	case []*Object:
		return convertList(v, toJQ)
	case *Object:
		if v == nil {
			return nil, nil
		}
		return toJQ(v.Object)
	}
	plain, err := throughJSON(value)
	if err != nil {
		return nil, err
	}
	return toJQ(plain)
}

// fromGo copies a value into the types that decoding the server's JSON gives, so that the two can be compared.
func fromGo(value any) (any, error) {
	switch v := value.(type) {
	case nil, bool, string, int64:
		return v, nil
	case int:
		return int64(v), nil
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n, nil
		}
	case float64:
		if v != math.Trunc(v) && !math.IsNaN(v) {
			return v, nil
		}
	case map[string]any:
		if v != nil {
			return convertMap(v, fromGo)
		}
	case []any:
		return convertList(v, fromGo)
	}
	return throughJSON(value)
}

func throughJSON(value any) (plain any, err error) {
	data, err := json.Marshal(value)
	if err != nil || utiljson.Unmarshal(data, &plain) != nil {
		return nil, errors.New("a value cannot be written as JSON")
	}
	return plain, nil
}

func convertMap(from map[string]any, convert func(any) (any, error)) (_ any, err error) {
	// Cloning is much faster than adding key by key, and most values are strings, which need no conversion.
	to := maps.Clone(from)
	for key, value := range from {
		if _, isText := value.(string); isText {
			continue
		}
		if to[key], err = convert(value); err != nil {
			return nil, err
		}
	}
	return to, nil
}

func convertList[T any](from []T, convert func(any) (any, error)) (_ any, err error) {
	to := make([]any, len(from))
	for i, value := range from {
		if to[i], err = convert(value); err != nil {
			return nil, err
		}
	}
	return to, nil
}
