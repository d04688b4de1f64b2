package fleet

import (
	"bytes"
	"errors"
	"regexp"
)

// What the parts of a JSON document cost once decoded, in bytes. Each is about the larger of its cost in an
// Unstructured and in a typed object, where even a null in an array becomes a whole Container.
const (
	byteWeight    = 2
	memberWeight  = 48
	objectWeight  = 320
	elementWeight = 640
)

const maxDepth = 200

var (
	errTooDeep  = errors.New("it is nested too deeply")
	errQuantity = errors.New("it has a quantity that is out of range")

	// Parsing or comparing such a quantity computes every digit, and cannot be interrupted.
	hugeQuantity = regexp.MustCompile(`^\s*[+-]?[0-9.]*[eE][+-]?0*[1-9][0-9]{3,}\s*$`)
	// The fields that are quantities, or maps of them. Elsewhere 12e45678 may well be a commit.
	quantityFields = regexp.MustCompile(`^(requests?|limits?|capacity|hard|used|allocatable|overhead|` +
		`allocatedResources|sizeLimit|divisor|min|max|default|defaultRequest|maxLimitRequestRatio|` +
		`maximumVolumeSize|podFixed|tolerance|averageValue|(target|current)(Average)?Value)$|\\`)
	// These parts of an autoscaler's metric have a quantity in their field "value".
	metricFields = regexp.MustCompile(`^(target|current)$`)
)

// weigh estimates the memory that decoding a JSON document takes, without decoding it. A few bytes of JSON can stand
// for a thousand in memory, so the length alone says little. It leaves checking the syntax to the decoder.
func weigh(document []byte) (int64, error) {
	type level struct {
		array bool
		key   []byte
	}
	var (
		stack  = make([]level, 1, 32)
		weight = int64(len(document)) * byteWeight
		word   []byte // the latest string or number
	)
	for i := 0; i < len(document); i++ {
		top := &stack[len(stack)-1]
		switch c := document[i]; c {
		case ' ', '\t', '\r', '\n':
		case '{', '[':
			if len(stack) > maxDepth {
				return 0, errTooDeep
			}
			stack, word = append(stack, level{array: c == '['}), nil
			if c == '{' {
				weight += objectWeight
			} else {
				weight += elementWeight
			}
		case ':':
			top.key, word = word, nil
			weight += memberWeight
		case ',', '}', ']':
			if len(stack) == 1 {
				continue
			}
			parent := stack[len(stack)-2]
			if isHugeQuantity(word) && holdsQuantity(parent.key, top.key) {
				return 0, errQuantity
			}
			if word = nil; c != ',' {
				stack = stack[:len(stack)-1]
			} else if top.array {
				weight += elementWeight
			}
		case '"':
			end := endOfString(document, i+1)
			word, i = document[i+1:end], end
		default:
			length := bytes.IndexAny(document[i:], " \t\r\n{}[]:,\"")
			if length < 0 {
				length = len(document) - i
			}
			word, i = document[i:i+length], i+length-1
		}
	}
	return weight, nil
}

func holdsQuantity(parent, key []byte) bool {
	return quantityFields.Match(key) || quantityFields.Match(parent) ||
		string(key) == "value" && metricFields.Match(parent)
}

// isHugeQuantity spares most words the regular expression.
func isHugeQuantity(word []byte) bool {
	word = bytes.TrimSpace(word)
	last := len(word) - 1
	return last >= 4 && '0' <= word[last] && word[last] <= '9' && hugeQuantity.Match(word)
}

// endOfString finds the closing quote of the string whose contents begin at start.
func endOfString(document []byte, start int) int {
	for i := start; i < len(document); i++ {
		switch document[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return len(document)
}
