package journeys

import (
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestAnAgentDoesTheWholeJob(t *testing.T) {
	t.Parallel()
	u := world.Namespace(t)
	server := u.GPU("mcp").Cmd
	server.Stdout = nil
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil)
	Check(t, err)
	defer session.Close()
	type arguments = map[string]any
	for _, step := range []struct {
		tool      string
		arguments arguments
		fails     bool
		want      string
	}{
		{"availability", arguments{"type": "h100"}, false, `"total":16`},
		{"reserve", arguments{"type": "h10", "duration": "1h"}, true, "did you mean h100"},
		{"reserve", arguments{"name": "agent", "type": "h100", "duration": "1h"}, false, `"owner":"user1"`},
		{"copy", arguments{"direction": "in", "local": u.Write("in", "hello"), "remote": "in"}, false, "bytes"},
		{"run", arguments{"command": "tr a-z A-Z < in | tee out; exit 4"}, false, `"status":4`},
		{"run", arguments{"command": "sleep 100", "timeout": "1s"}, false, `"timedOut":true`},
		{"copy", arguments{"direction": "out", "local": u.Home, "remote": "out"}, false, "bytes"},
		{"extend", arguments{"duration": "1h"}, false, "expiresAt"},
		{"list", arguments{}, false, `"name":"agent"`},
		{"debug", arguments{}, false, "nothing is wrong"},
		{"cancel", arguments{"name": "agent"}, false, `"state":"Cancelled"`},
	} {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: step.tool, Arguments: step.arguments})
		Check(t, err)
		if text, _ := result.Content[0].(*mcp.TextContent); result.IsError != step.fails || !strings.Contains(text.Text, step.want) {
			t.Fatalf("%s %v: got %s", step.tool, step.arguments, text.Text)
		}
	}
	if got := u.Read("out"); got != "HELLO" {
		t.Errorf("got %q", got)
	}
}
