package api

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestClientNamesAWrongTokenFileOrAddress(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }))
	defer service.Close()
	if _, err := NewClient(Access{Address: service.URL, Token: "site: a\npools: []"}); !strings.Contains(fmt.Sprint(err), "not a token") {
		t.Errorf("a config as the token: %v", err)
	}
	client, err := NewClient(Access{Address: service.URL, Token: "\ufeffsecret\r\n"})
	if err != nil || client.token != "secret" {
		t.Fatalf("a token saved on Windows: %+v, %v", client, err)
	}
	if _, err := Call(t.Context(), client, GetStatus, PoolQuery{}); !strings.Contains(fmt.Sprint(err), "something else answers") {
		t.Errorf("a service's address: %v", err)
	}
}
