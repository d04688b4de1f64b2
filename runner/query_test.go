package runner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
)

func TestAQueryWithSeveralResultsIsAnError(t *testing.T) {
	for expression, several := range map[string]bool{
		`[1, 2][] == 2`: true, `any([1, 2][]; . == 2)`: false, `empty`: false,
	} {
		query, err := runner.Compile(expression)
		require.NoError(t, err)
		_, err = query.Holds(t.Context(), nil)
		assert.Equal(t, several, err != nil, expression)
	}
}
