package builder

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

func TestWhatIsNotABuildNeverReachesBuildKit(t *testing.T) {
	stream := func(first tar.Header) io.Reader {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		if err := errors.Join(archive.WriteHeader(&first), archive.WriteHeader(&tar.Header{Name: "end", Typeflag: tar.TypeFifo}), archive.Close()); err != nil {
			t.Fatal(err)
		}
		return &data
	}
	folder, link := tar.Header{Name: ".", Typeflag: tar.TypeDir, Mode: 0o755}, tar.Header{Name: ".", Typeflag: tar.TypeSymlink, Linkname: t.TempDir()}
	b := &Builder{Buildctl: "false", Repository: func(context.Context) (string, error) { return "registry.example.com/boxes", nil }}
	for _, test := range []struct {
		query, want string
		files       io.Reader
	}{
		{"dockerfile=Dockerfile&arch=amd64&cache=a", "the build failed (exit status 1)", stream(folder)},
		{"dockerfile=Dockerfile&arch=amd64&cache=a", "not a folder", stream(link)},
		{"dockerfile=Dockerfile&arch=amd64&cache=a", "cut short", strings.NewReader("")},
		{"dockerfile=Dockerfile&arch=amd64&cache=a&owner=short", "not one of this plugin's", stream(folder)},
		{"dockerfile=../Dockerfile&arch=amd64&cache=a", "not one of this plugin's", stream(folder)},
		{"dockerfile=Dockerfile&arch=amd64,arm64&cache=a", "not one of this plugin's", stream(folder)},
	} {
		answer := httptest.NewRecorder()
		b.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodPost, build.Path+"?"+test.query+"&owner="+keys.Hash("ann"), test.files))
		if got := answer.Header().Get(build.ErrorTrailer); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.query, got, test.want)
		}
	}
}
